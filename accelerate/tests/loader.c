/* Runs the `main` of a shared object, whose MPI nothing else can then see, as Python does with mpi4py.
 *
 *   loader FILE [ARGUMENT...]
 */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
    return ((int (*)(int, char **))dlsym(library, "main"))(argc - 1, argv + 1);
}
