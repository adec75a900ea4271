/* Reductions on C's long double, for which Rust has no type. Each sets right[i] to left[i] op right[i]. */
#include <stddef.h>

typedef struct {
    long double value;
    int index;
} indexed;

#define REDUCTION(name, type, result) \
    void selvedge_long_double_##name(const type *left, type *right, size_t count) { \
        for (size_t i = 0; i < count; i++) { \
            type a = left[i], b = right[i]; \
            right[i] = (result); \
        } \
    }

REDUCTION(sum, long double, a + b)
REDUCTION(product, long double, a * b)
REDUCTION(min, long double, a < b ? a : b)
REDUCTION(max, long double, a > b ? a : b)
REDUCTION(complex_sum, long double _Complex, a + b)
REDUCTION(complex_product, long double _Complex, a * b)
REDUCTION(min_location, indexed, a.value < b.value || (a.value == b.value && a.index < b.index) ? a : b)
REDUCTION(max_location, indexed, a.value > b.value || (a.value == b.value && a.index < b.index) ? a : b)
