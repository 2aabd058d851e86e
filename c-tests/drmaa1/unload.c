/* Unloads the library while its threads follow a job, then loads it again. Usage: unload LIBRARY CONTACT */
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#define FROM(library, function) (*(__typeof__(function) **)&(void *){dlsym(library, #function)})

int main(int argc, char **argv) {
    char id[DRMAA_JOBNAME_BUFFER];
    drmaa_job_template_t *jt;
    void *library;
    int stat, status;
    CHECK(argc == 3 && (library = dlopen(argv[1], RTLD_NOW)));
    /* The library's path may have been relative. */
    CHECK(chdir("/tmp") == 0);
    OK(FROM(library, drmaa_init), argv[2]);
    OK(FROM(library, drmaa_allocate_job_template), &jt);
    OK(FROM(library, drmaa_set_attribute), jt, DRMAA_REMOTE_COMMAND, "/bin/true");
    OK(FROM(library, drmaa_set_attribute), jt, DRMAA_OUTPUT_PATH, ":/dev/null");
    OK(FROM(library, drmaa_run_job), id, sizeof id, jt);
    CHECK(dlclose(library) == 0);
    /* Long enough for a poll. A fork runs the library's handlers. */
    sleep(2);
    if (fork() == 0)
        _exit(0);
    CHECK(wait(&status) > 0);
    CHECK((library = dlopen("libdrmaa.so.1", RTLD_NOW | RTLD_NOLOAD)));
    OK(FROM(library, drmaa_wait), id, NULL, 0, &stat, 120, NULL);
    OK(FROM(library, drmaa_wexitstatus), &status, stat);
    CHECK(status == 0 && FROM(library, drmaa_exit)(NULL, 0) == 0 && dlclose(library) == 0);
    return 0;
}
