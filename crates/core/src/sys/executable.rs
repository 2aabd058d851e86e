//! Finding programs: others on `PATH`, and our own `drmaa` beside the library.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use once_cell::race::OnceBox;

use super::host;

static THIS_PROGRAM: OnceBox<PathBuf> = OnceBox::new();

/// Tells the library that the running program is the `drmaa` command, whatever its name.
pub fn is_this_program() {
    if let Ok(path) = std::env::current_exe() {
        let _ = THIS_PROGRAM.set(Box::new(path));
    }
}

/// The `drmaa` executable, which also serves as the library's helper processes.
pub fn drmaa() -> Result<PathBuf, String> {
    if let Some(path) = host::variable("DRMAA_EXECUTABLE").map(PathBuf::from) {
        if !is_program(&path) {
            return Err(format!("DRMAA_EXECUTABLE names {}, which is not a program", path.display()));
        }
        return Ok(path);
    }
    if let Some(path) = THIS_PROGRAM.get() {
        return Ok(path.clone());
    }
    let library = library_path().ok_or("/proc/self/maps does not show where the library is")?;
    // To upgrade a package, pip moves its folder aside and deletes it. The new command is where the old one was.
    let mut places = [Some(library.clone()), path_at_load()].into_iter().flatten().flat_map(places_near);
    places.find(|path| is_program(path)).ok_or_else(|| {
        let library = library.display();
        format!("the drmaa executable is neither beside {library} nor in its prefix; set DRMAA_EXECUTABLE")
    })
}

/// Where the command may be, given where the library is.
fn places_near(library: PathBuf) -> Vec<PathBuf> {
    let folder = library.parent().unwrap_or(&library);
    let mut places = vec![folder.join("drmaa")];
    // Cargo keeps tests and examples one level below the command.
    if folder.ends_with("deps") || folder.ends_with("examples") {
        places.push(folder.with_file_name("drmaa"));
    }
    // PREFIX/lib, or a folder or two below it such as lib/x86_64-linux-gnu.
    let lib = folder.ancestors().take(3).find(|above| above.ends_with("lib") || above.ends_with("lib64"));
    places.extend(lib.map(|lib| lib.with_file_name("bin").join("drmaa")));
    places
}

/// The path by which this code was loaded, if that was absolute.
fn path_at_load() -> Option<PathBuf> {
    // SAFETY: zeroes are a valid `Dl_info`, and its name is a C string that lasts as long as this code is loaded.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(path_at_load as *const libc::c_void, &mut info);
        CStr::from_ptr(info.dli_fname.as_ref()?)
    };
    Some(PathBuf::from(OsStr::from_bytes(name.to_bytes()))).filter(|path| path.is_absolute())
}

/// The file that this code was loaded from. Unlike `dladdr`'s answer, it holds after a `chdir`.
pub fn library_path() -> Option<PathBuf> {
    let here = library_path as fn() -> Option<PathBuf> as usize;
    std::fs::read("/proc/self/maps").ok()?.split(|&byte| byte == b'\n').find_map(|line| {
        let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let (start, end) = std::str::from_utf8(fields).ok()?.split(' ').next()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        range.contains(&here).then(|| OsStr::from_bytes(path).into())
    })
}

/// The first program of that name on `PATH`, as an absolute path.
pub fn on_path(name: &str) -> Option<PathBuf> {
    let path = host::variable("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let found = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|path| is_program(path))?;
    std::path::absolute(found).ok()
}

pub fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
