//! Generates libslurm's bindings, for each release whose headers are found.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The releases that the native transport knows, as year * 100 + month, and the number in each one's SONAME.
const KNOWN_RELEASES: [(u32, u32); 8] =
    [(2205, 38), (2302, 39), (2311, 40), (2405, 41), (2411, 42), (2505, 43), (2511, 44), (2605, 45)];

/// What bindgen reads. The enum turns macros that it can't evaluate into constants.
const WRAPPER: &str = "
#include <slurm/slurm.h>
#include <slurm/slurm_errno.h>
enum { WRAPPED_JOB_NTASKS_SET = JOB_NTASKS_SET, WRAPPED_JOB_CPUS_SET = JOB_CPUS_SET };
static const uint64_t WRAPPED_MEM_PER_CPU = MEM_PER_CPU;
";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    println!("cargo::rustc-check-cfg=cfg(libslurm)");
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("no OUT_DIR")?);
    let (mut bound, mut why_none) = (BTreeMap::new(), "Slurm's headers were not found".to_string());
    for folder in header_folders() {
        if let Err(why) = bind(&folder, &out, &mut bound) {
            println!("cargo::warning=no native Slurm transport from {}: {why}", folder.display());
            why_none = why.to_string().replace('\n', " ");
        }
    }
    if !bound.is_empty() {
        println!("cargo::rustc-cfg=libslurm");
    }
    println!("cargo::rustc-env=WHY_NO_LIBSLURM={why_none}");
    let entries: String =
        bound.iter().map(|(release, api)| format!("v{release}: {release}, {api};")).collect();
    Ok(std::fs::write(out.join("releases.rs"), format!("releases! {{ {entries} }}"))?)
}

/// Those that `SLURM_INCLUDE_DIR` lists, or else the one of this machine's Slurm.
fn header_folders() -> Vec<PathBuf> {
    let (candidates, folders): (Vec<PathBuf>, Vec<PathBuf>) = match std::env::var_os("SLURM_INCLUDE_DIR") {
        Some(list) => {
            let listed: Vec<_> =
                std::env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect();
            (listed.clone(), listed)
        }
        None => {
            let path = std::env::var_os("PATH").unwrap_or_default();
            let sbatch =
                std::env::split_paths(&path).find_map(|folder| folder.join("sbatch").canonicalize().ok());
            let beside_sbatch = sbatch.and_then(|sbatch| Some(sbatch.parent()?.with_file_name("include")));
            let usual: Vec<_> = beside_sbatch
                .into_iter()
                .chain(["/usr/local/include".into(), "/usr/include".into()])
                .collect();
            match usual.iter().find(|folder| folder.join("slurm/slurm.h").exists()) {
                Some(folder) => (vec![folder.clone()], vec![folder.clone()]),
                None => (usual, Vec::new()),
            }
        }
    };
    for folder in candidates {
        // Cargo would build again each time for a path that doesn't exist.
        if let Some(watched) = [folder.join("slurm"), folder].iter().find(|path| path.exists()) {
            println!("cargo::rerun-if-changed={}", watched.display());
        }
    }
    folders
}

/// Writes the bindings for the headers in `folder`, unless `bound` has their release already.
fn bind(folder: &Path, out: &Path, bound: &mut BTreeMap<u32, u32>) -> Result<()> {
    let release = release(folder).ok_or("slurm/slurm_version.h was not found, or gave no version")?;
    let (_, api) = KNOWN_RELEASES.into_iter().find(|(known, _)| *known == release).ok_or_else(|| {
        format!(
            "the headers were of Slurm {}.{:02}, which libdrmaa doesn't know",
            release / 100,
            release % 100
        )
    })?;
    if bound.contains_key(&release) {
        return Ok(());
    }
    // Only Slurm's headers are taken from the folder. Its others could hide those of the target's C library.
    let include = out.join(format!("include-{release}"));
    let _ = std::fs::remove_dir_all(&include);
    std::fs::create_dir(&include)?;
    std::os::unix::fs::symlink(folder.join("slurm").canonicalize()?, include.join("slurm"))?;
    let builder = bindgen::Builder::default()
        .header_contents("wrapper.h", WRAPPER)
        .clang_arg(format!("-I{}", include.display()))
        .allowlist_type(
            "job_desc_msg_t|job_info_msg_t|submit_response_msg_t|slurm_conf_t|kill_jobs_(resp_)?msg_t",
        )
        .allowlist_type("job_states|task_dist_states")
        .allowlist_var("WRAPPED_.*|OPEN_MODE_.*|JOB_SHARED_.*|NICE_OFFSET")
        .prepend_enum_name(false)
        .generate_comments(false)
        .formatter(bindgen::Formatter::None);
    // bindgen panics when it finds no libclang.
    let bindings = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| builder.generate()))
        .map_err(|_| "libclang was not found")?
        .map_err(|error| format!("Slurm's headers could not be read: {error}"))?;
    std::fs::write(out.join(format!("{release}.rs")), format!("{bindings}\n{}", since_macro(release)))?;
    bound.insert(release, api);
    Ok(())
}

/// `since!(2405 { NEW } else { OLD })` is NEW in the bindings of 24.05 and later, and OLD in earlier ones. It stands
/// in for `cfg`, which can't differ between modules.
fn since_macro(release: u32) -> String {
    let rule = |(first, _): (u32, u32)| {
        let chosen = if release >= first { "$($new)*" } else { "$($($old)*)?" };
        format!("({first} {{ $($new:tt)* }} $(else {{ $($old:tt)* }})?) => {{ {chosen} }};")
    };
    format!("macro_rules! since {{ {} }} pub(super) use since;", KNOWN_RELEASES.map(rule).concat())
}

fn release(include: &Path) -> Option<u32> {
    let header = std::fs::read_to_string(include.join("slurm/slurm_version.h")).ok()?;
    let number = header.lines().find_map(|line| line.strip_prefix("#define SLURM_VERSION_NUMBER 0x"))?;
    let number = u32::from_str_radix(number.trim(), 16).ok()?;
    Some((number >> 16) * 100 + (number >> 8 & 0xff))
}
