// Runs `sh -c ARGUMENT` through DRMAA 2, and prints its exit status.
#include <drmaa.h>  // Both headers must fit in one program.
#include <drmaa2.h>

#include <cstdlib>
#include <cstring>
#include <iostream>

template <typename Pointer> static Pointer checked(Pointer result) {
    if (result) return result;
    std::cerr << drmaa2_lasterror_text() << '\n';
    std::exit(1);
}

int main(int argc, char **argv) {
    drmaa2_jsession session = checked(drmaa2_create_jsession(nullptr, nullptr));
    drmaa2_jtemplate description = checked(drmaa2_jtemplate_create());
    description->remoteCommand = strdup("sh");
    description->args = checked(drmaa2_list_create(DRMAA2_STRINGLIST, nullptr));
    drmaa2_list_add(description->args, "-c");
    drmaa2_list_add(description->args, argv[argc - 1]);
    drmaa2_j job = checked(drmaa2_jsession_run_job(session, description));
    drmaa2_j_wait_terminated(job, DRMAA2_INFINITE_TIME);
    std::cout << checked(drmaa2_j_get_info(job))->exitStatus << '\n';
    return drmaa2_close_jsession(session);
}
