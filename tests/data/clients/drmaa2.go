// A DRMAA 2 client that names the C types as Go bindings do, and allocates its own template.
package main

/*
#cgo CFLAGS: -DDRMAA2_GRIDENGINE
#cgo LDFLAGS: -ldrmaa2
#include <stdlib.h>
#include "drmaa2.h"

static drmaa2_jtemplate own_template(void) {
	drmaa2_jtemplate template = calloc(1, sizeof(drmaa2_jtemplate_s));
	template->minSlots = template->maxSlots = template->priority = template->minPhysMemory = DRMAA2_UNSET_NUM;
	template->machineOS = DRMAA2_UNSET_ENUM;
	template->machineArch = DRMAA2_UNSET_ENUM;
	template->startTime = template->deadlineTime = DRMAA2_UNSET_TIME;
	return template;
}
*/
import "C"

import (
	"fmt"
	"log"
	"unsafe"
)

var states = map[C.drmaa2_jstate]string{C.DRMAA2_QUEUED_HELD: "held", C.DRMAA2_FAILED: "failed"}

func toBool(value bool) C.drmaa2_bool {
	if value {
		return C.DRMAA2_TRUE
	}
	return C.DRMAA2_FALSE
}

func check(code C.drmaa2_error) {
	if code != C.DRMAA2_SUCCESS {
		log.Fatal(C.GoString(C.drmaa2_lasterror_text()))
	}
}

func main() {
	name := C.CString("go")
	session, template := C.drmaa2_create_jsession(name, nil), C.own_template()
	template.remoteCommand = C.drmaa2_string(C.CString("/bin/sh"))
	template.args = C.drmaa2_string_list(C.drmaa2_list_create(C.DRMAA2_STRINGLIST, nil))
	for _, argument := range []string{"-c", "exit 5"} {
		check(C.drmaa2_list_add(C.drmaa2_list(template.args), unsafe.Pointer(C.CString(argument))))
	}
	template.outputPath = C.drmaa2_string(C.CString("/dev/null"))
	template.submitAsHold, template.joinFiles = toBool(true), toBool(true)
	var private unsafe.Pointer = template.implementationSpecific
	job := C.drmaa2_jsession_run_job(session, template)
	if job == nil {
		check(C.drmaa2_lasterror())
	}
	fmt.Println(states[C.drmaa2_j_get_state(job, nil)], private == nil)
	check(C.drmaa2_j_release(job))
	check(C.drmaa2_j_wait_terminated(job, C.DRMAA2_INFINITE_TIME))
	info := C.drmaa2_j_get_info(job)
	fmt.Println(states[info.jobState], info.exitStatus)
	C.drmaa2_jinfo_free(&info)

	monitor := C.drmaa2_open_msession(nil)
	machines := C.drmaa2_msession_get_all_machines(monitor, nil)
	machine := C.drmaa2_machineinfo(C.drmaa2_list_get(C.drmaa2_list(machines), 0))
	var system C.drmaa2_os = machine.machineOS
	fmt.Println(machine.available == toBool(true), system == C.DRMAA2_LINUX)
	check(C.drmaa2_close_msession(monitor))
	check(C.drmaa2_close_jsession(session))
	check(C.drmaa2_destroy_jsession(name))
}
