// A program with two copies of library.c.
#include "trainkit.h"

bool first_trains(void);
bool second_trains(void);

int main(void) {
    return !first_trains() || !second_trains();
}
