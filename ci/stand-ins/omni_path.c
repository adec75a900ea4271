/* Preloaded, this makes an Omni-Path device seem to exist.
   With PSM2_DEVICES=self,shm the real psm2 provider then runs over libpsm2's shared memory, and opx checks its caller's
   hints and opens all but the endpoint's context. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>

int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found) {
    int (*real)(const char *, int, int (*)(const char *, int), glob_t *) = dlsym(RTLD_NEXT, "glob");
    return real(strncmp(pattern, "/dev/hfi[", 9) ? pattern : "/dev/null", flags, on_error, found);
}

int stat(const char *path, struct stat *out) {
    return fstatat(AT_FDCWD, strcmp(path, "/dev/hfi1_0") ? path : "/dev/null", out, 0);
}

/* What programs built for an older glibc call instead. */
int __xstat(int version, const char *path, struct stat *out) {
    (void)version;
    return stat(path, out);
}

/* Questions 0 to 3 count the units and ports and ask for their states; 4 and 5 count the free and all contexts. */
int psm2_info_query(int question, void *answer, size_t count, void *arguments) {
    (void)count, (void)arguments;
    if (question < 0 || question > 5) return 1;
    *(uint32_t *)answer = question < 4 ? 1 : 160;
    return 0;
}
