/* Assertions and short cuts for the DRMAA 2 test programs. Each takes the names of the cases to run, or
 * runs them all, on the backend that DRMAA_CONTACT names. */
#define _GNU_SOURCE
#include <drmaa2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Only a broken run waits this many seconds. */
#define LONG 120

#define CHECK(condition)                                                                            \
    do {                                                                                            \
        if (!(condition)) {                                                                         \
            const char *why = drmaa2_lasterror_text();                                              \
            fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #condition, why ? why : ""); \
            _exit(1);                                                                               \
        }                                                                                           \
    } while (0)
#define OK(call) CHECK((call) == DRMAA2_SUCCESS)

/* The call gives `failure`, and leaves the code and a text with `words` in it as the last error. */
#define GIVES(failure, code, words, call)                                                      \
    do {                                                                                       \
        drmaa2_describe_attribute(NULL, "stale");                                              \
        CHECK((call) == (failure));                                                            \
        CHECK(drmaa2_lasterror() == DRMAA2_##code && said(words) && !said("attribute \"stale")); \
    } while (0)
#define FAILS(code, call) GIVES(DRMAA2_##code, code, "", call)
#define IS_NULL(code, call) GIVES(NULL, code, "", call)

#define UNTIL(condition) \
    for (time_t limit = time(NULL) + LONG; !(condition); usleep(20000)) CHECK(time(NULL) < limit)

struct test_case {
    const char *name;
    void (*run)(void);
};
#define CASE(function) {#function, function}
#define MAIN(...)                                                                         \
    int main(int argc, char **argv) {                                                     \
        struct test_case cases[] = {__VA_ARGS__};                                         \
        return run_cases(cases, sizeof cases / sizeof *cases, argc - 1, argv + 1);        \
    }

static inline int run_cases(struct test_case *cases, int count, int chosen, char **names) {
    int ran = 0;
    for (int i = 0; i < count; i++) {
        int is_chosen = chosen == 0;
        for (int k = 0; k < chosen; k++) is_chosen |= strcmp(names[k], cases[i].name) == 0;
        if (is_chosen) {
            fprintf(stderr, "case %s\n", cases[i].name);
            cases[i].run();
            ran++;
        }
    }
    return ran != (chosen ? chosen : count);
}

static inline int on(const char *backend) { return strncmp(getenv("DRMAA_CONTACT"), backend, strlen(backend)) == 0; }

static inline int equal(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

/* Compares a string from the library, and frees it. */
static inline int is(drmaa2_string got, const char *expected) {
    int same = equal(got, expected);
    if (!same) fprintf(stderr, "got %s instead of %s\n", got ? got : "NULL", expected ? expected : "NULL");
    drmaa2_string_free(&got);
    return same;
}

static inline int said(const char *words) {
    char *text = drmaa2_lasterror_text();
    int found = text && text[0] && strstr(text, words);
    free(text);
    return found;
}

/* The size of a list from the library, which it frees. */
static inline long size_of(drmaa2_list list) {
    long size = drmaa2_list_size(list);
    drmaa2_list_free(&list);
    return size;
}

static inline drmaa2_j job_at(drmaa2_j_list list, long position) { return (drmaa2_j)drmaa2_list_get(list, position); }

/* A list of copies of the strings before the NULL. */
static inline drmaa2_string_list strings(const char *first, ...) {
    drmaa2_list list = drmaa2_list_create(DRMAA2_STRINGLIST, drmaa2_string_list_default_callback);
    va_list rest;
    va_start(rest, first);
    for (; first; first = va_arg(rest, const char *)) OK(drmaa2_list_add(list, strdup(first)));
    va_end(rest);
    return list;
}

static inline char *repeated(char letter, size_t count) { return memset(calloc(count + 1, 1), letter, count); }

static inline void put(drmaa2_dict *dict, const char *key, const char *value) {
    if (!*dict) *dict = drmaa2_dict_create(drmaa2_dict_default_callback);
    OK(drmaa2_dict_set(*dict, strdup(key), strdup(value)));
}

static inline void assign(drmaa2_string *field, const char *value) {
    drmaa2_string_free(field);
    *field = value ? strdup(value) : NULL;
}

/* Whether a shell command succeeds. */
static inline int shell(const char *format, ...) {
    char command[4096];
    va_list values;
    va_start(values, format);
    vsnprintf(command, sizeof command, format, values);
    va_end(values);
    return system(command) == 0;
}

/* A job that runs `script`. `dummy` makes the dummy backend do the same. */
static inline drmaa2_jtemplate script(const char *script, const char *dummy) {
    drmaa2_jtemplate jt = drmaa2_jtemplate_create();
    jt->remoteCommand = strdup("/bin/sh");
    jt->args = strings("-c", script, NULL);
    jt->outputPath = strdup("/dev/null");
    put(&jt->jobEnvironment, "DRMAA_DUMMY", dummy);
    return jt;
}

static inline drmaa2_jtemplate quick(void) { return script("true", ""); }
static inline drmaa2_jtemplate endless(void) { return script("exec sleep 600", "run=600"); }

static inline drmaa2_jtemplate held(drmaa2_jtemplate jt) {
    jt->submitAsHold = DRMAA2_TRUE;
    return jt;
}

/* Submits a template, and frees it. */
static inline drmaa2_j submit(drmaa2_jsession js, drmaa2_jtemplate jt) {
    drmaa2_j j = drmaa2_jsession_run_job(js, jt);
    CHECK(j);
    drmaa2_jtemplate_free(&jt);
    return j;
}

static inline drmaa2_jarray submit_array(drmaa2_jsession js, drmaa2_jtemplate jt, int last, int max_parallel) {
    drmaa2_jarray ja = drmaa2_jsession_run_bulk_jobs(js, jt, 1, last, 1, max_parallel);
    CHECK(ja);
    drmaa2_jtemplate_free(&jt);
    return ja;
}

/* The template, which it frees, is refused with `words` in the error. */
#define REFUSED(code, words, js, jt)                                 \
    do {                                                             \
        GIVES(NULL, code, words, drmaa2_jsession_run_job(js, jt));   \
        drmaa2_jtemplate_free(&jt);                                  \
    } while (0)

static inline drmaa2_jstate state(drmaa2_j j) { return drmaa2_j_get_state(j, NULL); }

/* Waits for a job, frees it, and gives its last state. */
static inline drmaa2_jstate finish(drmaa2_j j) {
    OK(drmaa2_j_wait_terminated(j, LONG));
    drmaa2_jstate last = state(j);
    drmaa2_j_free(&j);
    return last;
}

static inline void cancel(drmaa2_j j) {
    OK(drmaa2_j_terminate(j));
    CHECK(finish(j) == DRMAA2_FAILED);
}

static inline drmaa2_jsession new_session(void) {
    drmaa2_jsession js = drmaa2_create_jsession(NULL, NULL);
    CHECK(js);
    return js;
}

static inline void discard(drmaa2_jsession js) {
    OK(drmaa2_destroy_jsession(js->name));
    drmaa2_jsession_free(&js);
}
