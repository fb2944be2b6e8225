//! Tells [`Pending`] when a statement or a savepoint is rolled back.
//!
//! SQLite says that only to the virtual tables which take part in the transaction. So this is one, with no rows.
#![expect(unsafe_code, reason = "rusqlite's virtual tables lack the savepoint methods")]

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, ffi};

use super::pending::Pending;
use crate::error::Result;
use crate::storage::file;

#[repr(C)]
struct VirtualTable {
    base: ffi::sqlite3_vtab,
    pending: *const Mutex<Pending>,
}

static MODULE: ffi::sqlite3_module = ffi::sqlite3_module {
    iVersion: 2,
    xConnect: Some(connect),
    xDisconnect: Some(disconnect),
    xBestIndex: Some(refuse_to_read),
    xUpdate: Some(refuse_to_write),
    xBegin: Some(begin),
    xSavepoint: Some(open_savepoint),
    xRelease: Some(release),
    xRollbackTo: Some(roll_back_to),
    // SAFETY: the other fields are optional functions.
    ..unsafe { std::mem::zeroed() }
};

pub fn attach(connection: &Connection, pending: Arc<Mutex<Pending>>) -> Result<()> {
    let (name, pending) = (c"localdb_savepoints".as_ptr(), Arc::into_raw(pending).cast_mut().cast());
    // SAFETY: SQLite owns this reference to `pending`, and gives it to `forget` after its last table has gone.
    let code =
        unsafe { ffi::sqlite3_create_module_v2(connection.handle(), name, &MODULE, pending, Some(forget)) };
    match code {
        ffi::SQLITE_OK => Ok(()),
        _ => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None).into()),
    }
}

/// Makes the table take part in the open transaction. The column's name fails if a real table has its name.
pub fn follow(connection: &Connection) -> Result<()> {
    file::run(connection, "INSERT INTO localdb_savepoints (localdb_nothing) SELECT 0 WHERE false")
}

unsafe extern "C" fn forget(pending: *mut c_void) {
    // SAFETY: see `attach`.
    drop(unsafe { Arc::from_raw(pending.cast::<Mutex<Pending>>()) });
}

unsafe extern "C" fn connect(
    connection: *mut ffi::sqlite3,
    pending: *mut c_void,
    _argument_count: c_int,
    _arguments: *const *const c_char,
    table: *mut *mut ffi::sqlite3_vtab,
    _error: *mut *mut c_char,
) -> c_int {
    // SAFETY: SQLite passes its own connection and a place for the table, and fills in `base` itself.
    unsafe {
        let code = ffi::sqlite3_declare_vtab(connection, c"CREATE TABLE x (localdb_nothing)".as_ptr());
        if code == ffi::SQLITE_OK {
            *table =
                Box::into_raw(Box::new(VirtualTable { base: std::mem::zeroed(), pending: pending.cast() }))
                    .cast();
        }
        code
    }
}

unsafe extern "C" fn disconnect(table: *mut ffi::sqlite3_vtab) -> c_int {
    // SAFETY: this is the box from `connect`, and SQLite is done with it.
    drop(unsafe { Box::from_raw(table.cast::<VirtualTable>()) });
    ffi::SQLITE_OK
}

extern "C" fn refuse_to_read(_: *mut ffi::sqlite3_vtab, _: *mut ffi::sqlite3_index_info) -> c_int {
    ffi::SQLITE_ERROR
}

extern "C" fn refuse_to_write(
    _: *mut ffi::sqlite3_vtab,
    _: c_int,
    _: *mut *mut ffi::sqlite3_value,
    _: *mut i64,
) -> c_int {
    ffi::SQLITE_READONLY
}

unsafe extern "C" fn begin(table: *mut ffi::sqlite3_vtab) -> c_int {
    unsafe { tell(table, Pending::release, 0) }
}

unsafe extern "C" fn open_savepoint(table: *mut ffi::sqlite3_vtab, level: c_int) -> c_int {
    unsafe { tell(table, Pending::open_savepoint, level) }
}

unsafe extern "C" fn release(table: *mut ffi::sqlite3_vtab, level: c_int) -> c_int {
    unsafe { tell(table, Pending::release, level) }
}

unsafe extern "C" fn roll_back_to(table: *mut ffi::sqlite3_vtab, level: c_int) -> c_int {
    unsafe { tell(table, Pending::roll_back_to, level) }
}

/// # Safety
///
/// `table` must come from [`connect`], and not be disconnected yet.
unsafe fn tell(table: *mut ffi::sqlite3_vtab, event: fn(&mut Pending, usize), level: c_int) -> c_int {
    // Level -1 is a savepoint that stands in for BEGIN, and the engine's transactions never start that way.
    if let Ok(level) = usize::try_from(level) {
        // SAFETY: the caller vouches for the table, and `attach` for what it points to.
        event(&mut unsafe { &*(*table.cast::<VirtualTable>()).pending }.lock(), level);
    }
    ffi::SQLITE_OK
}
