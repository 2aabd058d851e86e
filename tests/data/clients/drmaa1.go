// A DRMAA 1.0 client that names the C types as Go bindings do.
package main

/*
#cgo LDFLAGS: -ldrmaa
#include <stdlib.h>
#include "drmaa.h"
*/
import "C"

import (
	"fmt"
	"log"
	"strings"
)

const diagnosisSize C.size_t = C.DRMAA_ERROR_STRING_BUFFER

var diagnosis = buffer(diagnosisSize)

func buffer(size C.size_t) *C.char { return (*C.char)(C.calloc(1, size)) }

func check(code C.int) {
	if code != C.DRMAA_ERRNO_SUCCESS {
		log.Fatalf("%s: %s", C.GoString(C.drmaa_strerror(code)), C.GoString(diagnosis))
	}
}

func main() {
	check(C.drmaa_init(nil, diagnosis, diagnosisSize))
	var template *C.drmaa_job_template_t
	check(C.drmaa_allocate_job_template(&template, diagnosis, diagnosisSize))
	for name, value := range map[string]string{
		C.DRMAA_REMOTE_COMMAND: "exit " + C.DRMAA_PLACEHOLDER_INCR,
		C.DRMAA_OUTPUT_PATH:    ":/dev/null",
		C.DRMAA_WCT_HLIMIT:     "90",
		C.DRMAA_WCT_SLIMIT:     "60",
		C.DRMAA_TRANSFER_FILES: "ioe",
	} {
		check(C.drmaa_set_attribute(template, C.CString(name), C.CString(value), diagnosis, diagnosisSize))
	}
	variables := []*C.char{C.CString("PATH"), nil}
	check(C.drmaa_set_vector_attribute(template, C.CString(C.DRMAA_V_ENV), &variables[0], diagnosis, diagnosisSize))

	var jobs *C.struct_drmaa_job_ids_s
	check(C.drmaa_run_bulk_jobs(&jobs, template, 2, 3, 1, diagnosis, diagnosisSize))
	job, item := buffer(C.DRMAA_JOBNAME_BUFFER), buffer(C.DRMAA_ATTR_BUFFER)
	for C.drmaa_get_next_job_id(jobs, job, C.DRMAA_JOBNAME_BUFFER) == C.DRMAA_ERRNO_SUCCESS {
		var stat, status C.int
		var usage *C.struct_drmaa_attr_values_s
		check(C.drmaa_wait(job, nil, 0, &stat, C.DRMAA_TIMEOUT_WAIT_FOREVER, &usage, diagnosis, diagnosisSize))
		check(C.drmaa_wexitstatus(&status, stat, diagnosis, diagnosisSize))
		var sameList *C.drmaa_attr_values_t = usage
		values := map[string]string{}
		for C.drmaa_get_next_attr_value(sameList, item, C.DRMAA_ATTR_BUFFER) == C.DRMAA_ERRNO_SUCCESS {
			pair := strings.Split(C.GoString(item), "=")
			values[pair[0]] = pair[1]
		}
		C.drmaa_release_attr_values(usage)
		fmt.Printf("%d: %s\n", status, values["outcome"])
	}
	C.drmaa_release_job_ids(jobs)
	check(C.drmaa_delete_job_template(template, diagnosis, diagnosisSize))
	check(C.drmaa_exit(diagnosis, diagnosisSize))
}
