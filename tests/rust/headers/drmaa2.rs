//! `include/drmaa2.h`

const OPENING: &str = "\
/*
 * DRMAA 2 for C: OGF GFD.230 and GFD.231, in their 2016 revision.
 *
 * Link with -ldrmaa2 or -ldrmaa. Define DRMAA2_GRIDENGINE only for the library's Grid Engine flavour.
 *
 * - What a function returns is yours to release with the matching *_free, except where it says otherwise.
 *   A *_free sets your variable to NULL, and does nothing with NULL. Freeing a struct frees its fields, so
 *   put only strings from malloc in one.
 * - What you pass stays yours, and may be freed as soon as the call has returned.
 * - A failing call gives its code, or NULL, and sets drmaa2_lasterror for the calling thread. Any call may
 *   give INVALID_ARGUMENT for a NULL handle or a reaped job, INVALID_SESSION for a session that is closed
 *   or destroyed, DRM_COMMUNICATION, TRY_LATER, OUT_OF_RESOURCE or INTERNAL.
 * - Every function may be called from any thread.
 */";

const MACROS: &str = r#"
#define DRMAA2_ZERO_TIME ((time_t)0)
#define DRMAA2_INFINITE_TIME ((time_t)-1)
#define DRMAA2_NOW ((time_t)-2)
#define DRMAA2_UNSET_TIME ((time_t)-3)

#define DRMAA2_HOME_DIR "$DRMAA2_HOME_DIR$"
#define DRMAA2_WORKING_DIR "$DRMAA2_WORKING_DIR$"
#define DRMAA2_INDEX "$DRMAA2_INDEX$"

#define DRMAA2_UNSET_BOOL DRMAA2_FALSE
#define DRMAA2_UNSET_NUM (-1)
#define DRMAA2_UNSET_ENUM (-1)
#define DRMAA2_UNSET_STRING NULL
#define DRMAA2_UNSET_LIST NULL
#define DRMAA2_UNSET_DICT NULL
#define DRMAA2_UNSET_CALLBACK NULL
#define DRMAA2_UNSET_JINFO NULL
#define DRMAA2_UNSET_VERSION NULL"#;

fn respell(line: &str) -> String {
    if line.starts_with("typedef enum") {
        return line.into();
    }
    line.replace("enum drmaa2_", "drmaa2_")
        .replace("  drmaa2_private ", "  void *")
        .replace("extern const drmaa2_limit_key ", "extern const char *const ")
}

#[test]
fn drmaa2_h_is_current() {
    super::check("drmaa2.h", "src/ffi/drmaa2/mod.rs", respell, |config| {
        config.header = Some(OPENING.into());
        config.include_guard = Some("DRMAA2_H".into());
        config.sys_includes.push("time.h".into());
        config.after_includes = Some(MACROS.into());
        config.defines.insert("feature = gridengine".into(), "DRMAA2_GRIDENGINE".into());
        // No function takes one of these by name.
        config.export.include =
            ["drmaa2_slotinfo", "drmaa2_queueinfo", "drmaa2_machineinfo"].map(Into::into).into();
    });
}
