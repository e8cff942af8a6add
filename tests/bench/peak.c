#include "peak.h"
#include "trainkit.h"

#include <pthread.h>
#include <string.h>

enum {
    CHAINS = 12,
    ROUNDS = 1 << 16,
    MOST_THREADS = 256
};

typedef struct burner {
    pthread_t thread;
    void (*burn)(void);
    double seconds;
    double calls_per_second;
} burner;

// Twelve sums that wait for nothing but themselves keep every arithmetic unit busy.
#define BURN(name, instructions, type, multiply_add)                                               \
    __attribute__((target(instructions))) static void name(void) {                                 \
        type sums[CHAINS] = {{0}};                                                                 \
        type factor = {0};                                                                         \
        for (int round = 0; round < ROUNDS; round++) {                                             \
            _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) __asm__ volatile(            \
                multiply_add : "+v"(sums[i]) : "v"(factor));                                       \
        }                                                                                          \
    }

#ifdef __x86_64__
#include <immintrin.h>
BURN(burn_avx2, "avx2,fma", __m256, "vfmadd231ps %1, %1, %0")
BURN(burn_avx512, "avx512f", __m512, "vfmadd231ps %1, %1, %0")
#else
#define burn_avx2 NULL
#define burn_avx512 NULL
#endif

static void *keep_burning(void *argument) {
    burner *self = argument;
    double start = tk_seconds();
    double calls = 0;
    for (; calls == 0 || tk_seconds() < start + self->seconds; calls++)
        self->burn();
    self->calls_per_second = calls / (tk_seconds() - start);
    return NULL;
}

double peak_gflops(const char *isa, int threads, double seconds) {
    int lanes = strcmp(isa, "avx512") == 0 ? 16 : strcmp(isa, "avx2") == 0 ? 8 : 0;
    burner burners[MOST_THREADS];
    int started = 0;
    for (; lanes > 0 && started < threads && started < MOST_THREADS; started++) {
        burners[started] =
            (burner){.burn = lanes == 16 ? burn_avx512 : burn_avx2, .seconds = seconds};
        if (pthread_create(&burners[started].thread, NULL, keep_burning, &burners[started]) != 0)
            break;
    }
    double calls_per_second = 0;
    for (int i = 0; i < started; i++) {
        pthread_join(burners[i].thread, NULL);
        calls_per_second += burners[i].calls_per_second;
    }
    return 2e-9 * lanes * CHAINS * ROUNDS * calls_per_second;
}
