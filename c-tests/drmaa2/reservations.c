/* Reservations, on Slurm. */
#include "check.h"

static drmaa2_rtemplate lasting(const char *name, time_t seconds, int slots) {
    drmaa2_rtemplate rt = drmaa2_rtemplate_create();
    assign(&rt->reservationName, name);
    rt->duration = seconds;
    rt->minSlots = slots;
    return rt;
}

/* Requests a template, and frees it. */
static drmaa2_r reserve(drmaa2_rsession rs, drmaa2_rtemplate rt) {
    drmaa2_r r = drmaa2_rsession_request_reservation(rs, rt);
    drmaa2_rtemplate_free(&rt);
    return r;
}

static void give_up(drmaa2_r r) {
    OK(drmaa2_r_terminate(r));
    drmaa2_r_free(&r);
}

static void drop(drmaa2_rsession rs) {
    OK(drmaa2_destroy_rsession(rs->name));
    drmaa2_rsession_free(&rs);
}

static void life_of_a_reservation(void) {
    const char *name = "a Users=b";
    drmaa2_rsession rs = drmaa2_create_rsession("mine", NULL);
    CHECK(is(drmaa2_rsession_get_session_name(rs), "mine") && size_of(drmaa2_get_rsession_names()) == 1);
    CHECK(is(drmaa2_rsession_get_contact(rs), getenv("DRMAA_CONTACT")));
    IS_NULL(INVALID_ARGUMENT, drmaa2_create_rsession("mine", NULL));
    drmaa2_rtemplate rt = lasting(name, 1000, 2);
    rt->startTime = DRMAA2_NOW;
    drmaa2_r r = reserve(rs, rt);
    CHECK(is(drmaa2_r_get_id(r), name) && is(drmaa2_r_get_session_name(r), "mine"));
    drmaa2_r again = reserve(rs, lasting(name, 60, 1));
    CHECK(is(drmaa2_r_get_id(again), "a Users=b-2"));
    CHECK(shell("scontrol update 'ReservationName=%s' Users=daemon", again->id));
    FAILS(INVALID_ARGUMENT, drmaa2_r_terminate(again));
    CHECK(shell("scontrol delete 'ReservationName=%s'", again->id));
    drmaa2_r_free(&again);
    OK(drmaa2_close_rsession(rs));
    FAILS(INVALID_SESSION, drmaa2_close_rsession(rs));
    IS_NULL(INVALID_SESSION, drmaa2_rsession_get_reservations(rs));
    drmaa2_rsession_free(&rs);

    drmaa2_rinfo ri = drmaa2_r_get_info(r);
    CHECK(equal(ri->reservationId, name) && equal(ri->reservationName, name) && ri->reservedSlots == 2);
    CHECK(ri->reservedStartTime <= time(NULL) && ri->reservedEndTime == ri->reservedStartTime + 1000);
    CHECK(equal(drmaa2_list_get(ri->usersACL, 0), "root") && drmaa2_list_size(ri->usersACL) == 1);
    long long slots = 0;
    for (long i = 0; i < drmaa2_list_size(ri->reservedMachines); i++)
        slots += ((drmaa2_slotinfo)drmaa2_list_get(ri->reservedMachines, i))->slots;
    CHECK(slots == 2);
    drmaa2_rinfo_free(&ri);
    drmaa2_r_free(&r);

    rs = drmaa2_open_rsession("mine");
    r = drmaa2_rsession_get_reservation(rs, (char *)name);
    IS_NULL(INVALID_ARGUMENT, drmaa2_rsession_get_reservation(rs, "unknown"));
    rt = drmaa2_r_get_reservation_template(r);
    CHECK(rt->startTime == DRMAA2_NOW && rt->duration == 1000 && rt->minSlots == 2 && rt->endTime == DRMAA2_UNSET_TIME);
    drmaa2_rtemplate_free(&rt);

    drmaa2_jsession js = new_session();
    drmaa2_jtemplate jt = endless();
    jt->reservationId = drmaa2_r_get_id(r);
    drmaa2_j j = submit(js, jt);
    OK(drmaa2_j_wait_started(j, LONG));
    OK(drmaa2_r_terminate(r));
    CHECK(finish(j) == DRMAA2_FAILED && size_of(drmaa2_rsession_get_reservations(rs)) == 2);
    IS_NULL(INVALID_ARGUMENT, drmaa2_r_get_info(r));
    discard(js);

    /* Somebody else's reservation with the same name is not ours to end, but monitoring finds it. */
    CHECK(shell("scontrol create reservation 'ReservationName=%s' StartTime=now Duration=5 Nodes=n1 Users=daemon "
                "Flags=MAINT", name));
    FAILS(INVALID_ARGUMENT, drmaa2_r_terminate(r));
    drmaa2_msession ms = drmaa2_open_msession(NULL);
    drmaa2_r_list all = drmaa2_msession_get_all_reservations(ms);
    drmaa2_r theirs = (drmaa2_r)drmaa2_list_get(all, 0);
    ri = drmaa2_r_get_info(theirs);
    rt = drmaa2_r_get_rtemplate(theirs);
    CHECK(is(drmaa2_r_get_session_name(theirs), NULL) && equal(rt->reservationName, name) && ri->reservedSlots == 4);
    CHECK(is(drmaa2_get_instance_value(ri, "libdrmaa_ri_flags"), "MAINT,SPEC_NODES"));
    OK(drmaa2_r_terminate(theirs));
    FAILS(INVALID_ARGUMENT, drmaa2_r_terminate(theirs));
    drmaa2_rinfo_free(&ri);
    drmaa2_rtemplate_free(&rt);
    drmaa2_list_free(&all);
    drmaa2_msession_free(&ms);

    OK(drmaa2_destroy_rsession("mine"));
    IS_NULL(INVALID_SESSION, drmaa2_rsession_get_contact(rs));
    IS_NULL(INVALID_SESSION, drmaa2_r_get_info(r));
    drmaa2_r_free(&r);
    drmaa2_rsession_free(&rs);
}

static void earliest_fit(void) {
    drmaa2_rsession rs = drmaa2_create_rsession(NULL, NULL);
    time_t start = time(NULL) + 7 * 86400;
    drmaa2_rtemplate rt = lasting(NULL, 600, 16);
    rt->startTime = start;
    drmaa2_r everything = reserve(rs, rt);
    CHECK(everything);
    rt = lasting(NULL, 300, 1);
    rt->startTime = start;
    GIVES(NULL, INVALID_ARGUMENT, "no room", drmaa2_rsession_request_reservation(rs, rt));
    rt->endTime = start + 800;
    GIVES(NULL, INVALID_ARGUMENT, "no room", drmaa2_rsession_request_reservation(rs, rt));
    rt->endTime = start + 3600;
    drmaa2_r later = reserve(rs, rt);
    drmaa2_rinfo ri = drmaa2_r_get_info(later);
    CHECK(ri->reservedStartTime == start + 601 && ri->reservedEndTime == start + 901);
    drmaa2_rinfo_free(&ri);
    give_up(later);
    give_up(everything);
    drop(rs);
}

/* The template, which it frees, gets `slots` on exactly the machines whose names run together to `names`. */
static void check_machines(drmaa2_rsession rs, drmaa2_rtemplate rt, int slots, const char *names) {
    char found[64] = "";
    drmaa2_r r = reserve(rs, rt);
    CHECK(r);
    drmaa2_rinfo ri = drmaa2_r_get_info(r);
    for (long i = 0; i < drmaa2_list_size(ri->reservedMachines); i++)
        strcat(found, ((drmaa2_slotinfo)drmaa2_list_get(ri->reservedMachines, i))->machineName);
    CHECK(is(strdup(found), names) && ri->reservedSlots == slots);
    drmaa2_rinfo_free(&ri);
    give_up(r);
}

#define BAD(words, change)                                      \
    do {                                                        \
        drmaa2_rtemplate rt = lasting(NULL, 60, 1);             \
        change;                                                 \
        GIVES(NULL, INVALID_ARGUMENT, words, reserve(rs, rt));  \
    } while (0)

static drmaa2_list mistyped(void) {
    drmaa2_list list = drmaa2_list_create(DRMAA2_JOBLIST, NULL);
    OK(drmaa2_list_add(list, "root"));
    return list;
}

static void fields(void) {
    drmaa2_rsession rs = drmaa2_create_rsession(NULL, NULL);
    drmaa2_rtemplate rt = lasting(NULL, 60, 6);
    rt->candidateMachines = strings("n2", "n4", NULL);
    rt->machineOS = DRMAA2_LINUX;
    rt->usersACL = strings("root", "daemon", NULL);
    check_machines(rs, rt, 6, "n2n4");
    rt = lasting(NULL, 60, 1);
    rt->jobCategory = strdup("accelerated");
    check_machines(rs, rt, 1, "n4");
    rt = lasting(NULL, 60, 1);
    OK(drmaa2_set_instance_value(rt, "libdrmaa_rt_native", "nodes=n[2-3]"));
    check_machines(rs, rt, 8, "n2n3");

    IS_NULL(INVALID_ARGUMENT, drmaa2_rsession_request_reservation(rs, NULL));
    BAD("duration", rt->duration = DRMAA2_UNSET_TIME);
    BAD("endTime", (rt->startTime = DRMAA2_NOW, rt->endTime = time(NULL) + 30));
    BAD("reservationName", rt->reservationName = strdup("a,b"));
    BAD("limit of 131000", (rt->usersACL = strings(NULL), drmaa2_list_add(rt->usersACL, repeated('0', 131000))));
    BAD("usersACL must be a DRMAA2_STRINGLIST", rt->usersACL = mistyped());
    BAD("candidateMachines must be", rt->candidateMachines = mistyped());
    BAD("", rt->minSlots = 17);
    BAD("fewer than 5 cores", (rt->minSlots = 5, rt->candidateMachines = strings("n1", NULL)));
    BAD("minPhysMemory", rt->minPhysMemory = 5000 * 1024);
    BAD("machineArch", rt->machineArch = DRMAA2_ALPHA);
    BAD("category", rt->jobCategory = strdup("unknown"));
    BAD("usersACL", rt->usersACL = strings("no-such-user", NULL));
    BAD("usersACL", rt->usersACL = strings("-daemon", NULL));
    BAD("Key=Value", drmaa2_set_instance_value(rt, "libdrmaa_rt_native", "--help"));
    BAD("Colour", drmaa2_set_instance_value(rt, "libdrmaa_rt_native", "Colour=red"));
    CHECK(size_of(drmaa2_rsession_get_reservations(rs)) == 3);
    drop(rs);
}

static void denied(void) {
    drmaa2_rsession rs = drmaa2_create_rsession(NULL, NULL);
    IS_NULL(DENIED_BY_DRMS, reserve(rs, lasting(NULL, 60, 1)));
    drmaa2_r_s theirs = {"theirs", NULL};
    FAILS(DENIED_BY_DRMS, drmaa2_r_terminate(&theirs));
    CHECK(size_of(drmaa2_rsession_get_reservations(rs)) == 0);
    drop(rs);
}

MAIN(CASE(life_of_a_reservation), CASE(earliest_fit), CASE(fields), CASE(denied))
