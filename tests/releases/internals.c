// The tables of flags, which no public function lists with their aliases.
#define TRAINKIT_STATIC
#define TRAINKIT_NO_SIMD
#define TRAINKIT_IMPLEMENTATION
#include "api.h"

const private_table private_tables[] = {
    {"flag --", tk__run_flag_fields},
    {"flag --", tk__fixed_flag_fields},
    {"task flag --", tk__task_flag_fields},
    {NULL, NULL},
};
