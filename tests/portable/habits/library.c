// One of the two parts of program.c that train. -DSECOND makes it the other.
#include "trainkit.h"

#include "trains.h"

#ifdef SECOND
#define first_trains second_trains
#endif

#ifdef __cplusplus
extern "C" bool first_trains(void);
#endif

bool first_trains(void) {
    return trains();
}
