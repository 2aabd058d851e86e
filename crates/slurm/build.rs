//! Generates libslurm's bindings where Slurm's headers and libclang exist.

use std::path::{Path, PathBuf};

/// The releases whose structures the native transport knows, as year * 100 + month.
const KNOWN_RELEASES: std::ops::RangeInclusive<u32> = 2205..=2605;

/// What bindgen reads. The enum turns macros that it can't evaluate into constants.
const WRAPPER: &str = "
#include <slurm/slurm.h>
#include <slurm/slurm_errno.h>
enum { WRAPPED_JOB_NTASKS_SET = JOB_NTASKS_SET, WRAPPED_JOB_CPUS_SET = JOB_CPUS_SET };
static const uint64_t WRAPPED_MEM_PER_CPU = MEM_PER_CPU;
";

fn main() {
    println!(
        "cargo::rustc-check-cfg=cfg(libslurm, libslurm_kill_jobs, libslurm_oom_kill_step, libslurm_step_id, libslurm_load_by_step_id)"
    );
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    let why_not = bind_libslurm().err().unwrap_or_default();
    println!("cargo::rustc-env=WHY_NO_LIBSLURM={}", why_not.replace('\n', " "));
}

fn bind_libslurm() -> Result<(), String> {
    let folders: Vec<PathBuf> = match std::env::var_os("SLURM_INCLUDE_DIR") {
        Some(folder) => vec![folder.into()],
        None => {
            let path = std::env::var_os("PATH").unwrap_or_default();
            let sbatch =
                std::env::split_paths(&path).find_map(|folder| folder.join("sbatch").canonicalize().ok());
            let beside_sbatch = sbatch.and_then(|sbatch| Some(sbatch.parent()?.with_file_name("include")));
            beside_sbatch.into_iter().chain(["/usr/local/include".into(), "/usr/include".into()]).collect()
        }
    };
    let Some(folder) = folders.iter().find(|folder| folder.join("slurm/slurm.h").exists()) else {
        folders.iter().filter(|folder| folder.exists()).for_each(|folder| watch(folder));
        return Err("Slurm's headers were not found when it was built".into());
    };
    watch(&folder.join("slurm"));
    let release = release(folder).ok_or("slurm_version.h gave no version when it was built")?;
    if !KNOWN_RELEASES.contains(&release) {
        return Err(format!(
            "it does not know the structures of Slurm {}.{:02}",
            release / 100,
            release % 100
        ));
    }
    let builder = bindgen::Builder::default()
        .header_contents("wrapper.h", WRAPPER)
        .clang_arg(format!("-I{}", folder.display()))
        .allowlist_type("job_desc_msg_t|job_info_msg_t|submit_response_msg_t|slurm_conf_t|kill_jobs_(resp_)?msg_t|job_states")
        .allowlist_var("WRAPPED_.*|OPEN_MODE_.*|JOB_SHARED_.*|NICE_OFFSET")
        .allowlist_type("task_dist_states")
        .prepend_enum_name(false)
        .generate_comments(false)
        .formatter(bindgen::Formatter::None);
    // bindgen panics when it finds no libclang.
    let bindings = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| builder.generate()))
        .map_err(|_| "libclang was not found when it was built".to_string())
        .and_then(|bindings| bindings.map_err(|error| format!("Slurm's headers could not be read: {error}")))
        .inspect_err(|why| println!("cargo::warning=no native Slurm transport: {why}"))?;
    let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("no OUT_DIR")?);
    bindings.write_to_file(out.join("slurm.rs")).map_err(|error| error.to_string())?;
    println!("cargo::rustc-env=LIBSLURM_RELEASE={release}");
    for (flag, since) in [
        ("libslurm", 0),
        ("libslurm_kill_jobs", 2405),
        ("libslurm_oom_kill_step", 2411),
        ("libslurm_step_id", 2511),
        ("libslurm_load_by_step_id", 2605),
    ] {
        if release >= since {
            println!("cargo::rustc-cfg={flag}");
        }
    }
    Ok(())
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

fn release(include: &Path) -> Option<u32> {
    let header = std::fs::read_to_string(include.join("slurm/slurm_version.h")).ok()?;
    let number = header.lines().find_map(|line| line.strip_prefix("#define SLURM_VERSION_NUMBER 0x"))?;
    let number = u32::from_str_radix(number.trim(), 16).ok()?;
    Some((number >> 16) * 100 + (number >> 8 & 0xff))
}
