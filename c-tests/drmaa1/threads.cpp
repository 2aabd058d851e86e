// Many threads on one session, and drmaa_exit in the middle of their calls. Usage: threads CONTACT
#include "check.h"

#include <atomic>
#include <thread>
#include <vector>

template <typename Work> static void in_threads(int count, Work work) {
    std::vector<std::thread> threads;
    for (int index = 0; index < count; index++)
        threads.emplace_back(work, index);
    for (auto &thread : threads)
        thread.join();
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    std::atomic<int> opened{0};
    in_threads(3, [&](int) { opened += drmaa_init(argv[1], nullptr, 0) == DRMAA_ERRNO_SUCCESS; });
    CHECK(opened == 1);
    in_threads(12, run_one);

    drmaa_job_template_t *jt = exiting_with(0);
    OK(drmaa_set_attribute, jt, DRMAA_JS_STATE, DRMAA_SUBMISSION_STATE_HOLD);
    std::atomic<int> calls{0};
    in_threads(7, [&](int index) {
        if (index == 0) {
            while (calls < 12)
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
            CHECK(drmaa_exit(nullptr, 0) == DRMAA_ERRNO_SUCCESS);
            return;
        }
        char id[DRMAA_JOBNAME_BUFFER];
        int code;
        for (int made = 0; (code = drmaa_run_job(id, sizeof id, jt, nullptr, 0)) == DRMAA_ERRNO_SUCCESS; made++) {
            calls++;
            if (index % 2 || made == 20) {
                code = drmaa_wait(id, nullptr, 0, nullptr, DRMAA_TIMEOUT_WAIT_FOREVER, nullptr, nullptr, 0);
                break;
            }
        }
        CHECK(code == DRMAA_ERRNO_NO_ACTIVE_SESSION);
    });
    OK(drmaa_delete_job_template, jt);
}
