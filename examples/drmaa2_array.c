/* Runs an array of four tasks, two at a time, and prints each one's end as it comes.
 *
 *     cc drmaa2_array.c -ldrmaa2
 */
#define _POSIX_C_SOURCE 200809L
#include <drmaa2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(int succeeded) {
    if (!succeeded) {
        fprintf(stderr, "%s\n", drmaa2_lasterror_text());
        exit(1);
    }
}

int main(void) {
    drmaa2_jsession session = drmaa2_create_jsession(NULL, NULL);
    check(session != NULL);

    drmaa2_jtemplate request = drmaa2_jtemplate_create();
    request->remoteCommand = strdup("sh");
    request->outputPath = strdup("task-" DRMAA2_INDEX ".out");
    /* With no callback, the list leaves its entries alone, so literals will do. */
    request->args = drmaa2_list_create(DRMAA2_STRINGLIST, NULL);
    drmaa2_list_add(request->args, "-c");
    drmaa2_list_add(request->args, "hostname; exit $((" DRMAA2_INDEX " % 2))");
    drmaa2_jarray array = drmaa2_jsession_run_bulk_jobs(session, request, 1, 4, 1, 2);
    check(array != NULL);

    drmaa2_j_list tasks = drmaa2_jarray_get_jobs(array);
    while (drmaa2_list_size(tasks) > 0) {
        drmaa2_j task = drmaa2_jsession_wait_any_terminated(session, tasks, DRMAA2_INFINITE_TIME);
        check(task != NULL);
        drmaa2_jinfo info = drmaa2_j_get_info(task);
        check(info != NULL);
        printf("%s: exit status %d\n", info->jobId, info->exitStatus);
        drmaa2_jinfo_free(&info);

        long position = 0;
        while (drmaa2_list_get(tasks, position) != task) position++;
        drmaa2_list_del(tasks, position);
    }

    check(drmaa2_destroy_jsession(session->name) == DRMAA2_SUCCESS);
    drmaa2_list_free(&tasks);
    drmaa2_jarray_free(&array);
    drmaa2_jtemplate_free(&request);
    drmaa2_jsession_free(&session);
    return 0;
}
