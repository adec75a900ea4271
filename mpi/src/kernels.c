/* Reductions on the floating types that Rust lacks. Each sets right[i] to left[i] op right[i]. */
#include <float.h>
#include <stddef.h>

#if LDBL_MANT_DIG == 113
typedef long double quad;
#else
typedef __float128 quad;
#endif

typedef struct {
    quad re, im;
} quad_complex;

typedef struct {
    long double value;
    int index;
} indexed;

#define REDUCTION(name, type, ...) \
    void selvedge_##name(const type *left, type *right, size_t count) { \
        for (size_t i = 0; i < count; i++) { \
            type a = left[i], b = right[i]; \
            right[i] = (__VA_ARGS__); \
        } \
    }

#define REAL(name, type) \
    REDUCTION(name##_sum, type, a + b) \
    REDUCTION(name##_product, type, a * b) \
    REDUCTION(name##_min, type, a < b ? a : b) \
    REDUCTION(name##_max, type, a > b ? a : b)

REAL(long_double, long double)
REAL(quad, quad)
REDUCTION(long_complex_sum, long double _Complex, a + b)
REDUCTION(long_complex_product, long double _Complex, a * b)
REDUCTION(quad_complex_sum, quad_complex, (quad_complex){a.re + b.re, a.im + b.im})
REDUCTION(quad_complex_product, quad_complex, (quad_complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re})
REDUCTION(long_min_location, indexed, a.value < b.value || (a.value == b.value && a.index < b.index) ? a : b)
REDUCTION(long_max_location, indexed, a.value > b.value || (a.value == b.value && a.index < b.index) ? a : b)
