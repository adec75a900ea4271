/* Preloaded, this prints how many registrations of the process reached the device, past the provider's cache. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

static long count;

void *ibv_reg_mr_iova2(void *domain, void *start, size_t len, unsigned long iova, unsigned access) {
    void *(*real)(void *, void *, size_t, unsigned long, unsigned) =
        dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_reg_mr_iova2");
    count++;
    return real(domain, start, len, iova, access);
}

__attribute__((destructor)) static void print_count(void) {
    if (count) fprintf(stderr, "registrations: %ld\n", count);
}
