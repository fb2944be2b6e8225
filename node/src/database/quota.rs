//! Makes SQLite report an exhausted quota as a full disk, which passes, and not as a failing one.
//!
//! SQLite knows only `ENOSPC`, and rusqlite's errors do not carry the system's.

#![expect(unsafe_code, reason = "rusqlite does not wrap SQLite's table of system calls")]

use std::ffi::{c_int, c_void};
use std::sync::Once;

use rusqlite::ffi;

type Pwrite = unsafe extern "C" fn(c_int, *const c_void, usize, i64) -> isize;

/// Applies to every database of the process. Call it before opening the first.
pub fn report_as_full_disk() {
    static DONE: Once = Once::new();
    // SAFETY: the default VFS is static, and SQLite casts the pointer back to the type that it has here.
    DONE.call_once(|| unsafe {
        let vfs = ffi::sqlite3_vfs_find(std::ptr::null());
        if let Some(replace) = vfs.as_ref().and_then(|vfs| vfs.xSetSystemCall) {
            replace(
                vfs,
                c"pwrite".as_ptr(),
                Some(std::mem::transmute::<Pwrite, unsafe extern "C" fn()>(pwrite)),
            );
        }
    });
}

unsafe extern "C" fn pwrite(file: c_int, bytes: *const c_void, length: usize, offset: i64) -> isize {
    // SAFETY: the arguments pass through untouched, and `errno` is this thread's own.
    unsafe {
        let written = libc::pwrite64(file, bytes, length, offset);
        if written < 0 && *libc::__errno_location() == libc::EDQUOT {
            *libc::__errno_location() = libc::ENOSPC;
        }
        written
    }
}
