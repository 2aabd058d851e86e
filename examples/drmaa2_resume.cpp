// Submits in one run and collects in another, through a stored session.
//
//     c++ drmaa2_resume.cpp -o resume -ldrmaa2
//     ./resume sleep 60     # submits, and leaves
//     ./resume              # waits for all that was submitted, and tells how it ended
#include <drmaa2.h>

#include <cstring>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>

[[noreturn]] static void fail() {
    drmaa2_string text = drmaa2_lasterror_text();
    std::runtime_error error(text);
    drmaa2_string_free(&text);
    throw error;
}

// Takes over what the library returned, or throws if that is NULL.
template <typename T> static std::shared_ptr<T> own(T *pointer, void (*release)(T **)) {
    if (!pointer) fail();
    return std::shared_ptr<T>(pointer, [release](T *owned) { release(&owned); });
}

static void submit(drmaa2_jsession session, char **words) {
    auto request = own(drmaa2_jtemplate_create(), drmaa2_jtemplate_free);
    request->remoteCommand = strdup(*words);
    request->args = drmaa2_list_create(DRMAA2_STRINGLIST, nullptr);
    while (*++words) drmaa2_list_add(request->args, *words);
    auto job = own(drmaa2_jsession_run_job(session, request.get()), drmaa2_j_free);
    std::cout << "submitted " << job->id << '\n';
}

static void collect(drmaa2_jsession session) {
    auto jobs = own(drmaa2_jsession_get_jobs(session, nullptr), drmaa2_list_free);
    for (long i = 0; i < drmaa2_list_size(jobs.get()); i++) {
        auto job = static_cast<drmaa2_j>(const_cast<void *>(drmaa2_list_get(jobs.get(), i)));
        if (drmaa2_j_wait_terminated(job, DRMAA2_INFINITE_TIME)) fail();
        auto info = own(drmaa2_j_get_info(job), drmaa2_jinfo_free);
        std::cout << info->jobId << ": " << info->annotation << '\n';
        if (drmaa2_j_reap(job)) fail();
    }
}

int main(int argc, char **argv) try {
    drmaa2_jsession stored = drmaa2_open_jsession("resume");
    auto session = own(stored ? stored : drmaa2_create_jsession("resume", nullptr), drmaa2_jsession_free);
    argc > 1 ? submit(session.get(), argv + 1) : collect(session.get());
    if (drmaa2_close_jsession(session.get())) fail();
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
