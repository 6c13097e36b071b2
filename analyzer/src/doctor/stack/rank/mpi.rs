//! The few MPI calls that the probe makes, on any of the three binary interfaces.

use std::ffi::{CStr, c_int};
use std::path::Path;
use std::ptr;

use anyhow::{Context, Result, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use super::library;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    OpenMpi,
    Mpich,
    Standard,
}

/// MPICH's handles are 32 bits wide, and it ignores the rest of their register.
type Handle = usize;
/// Room for any library's `MPI_Status`.
type Status = [u64; 8];
const MAX_VERSION_BYTES: usize = 8192;

type Init = unsafe extern "C" fn(*mut c_int, *mut u8) -> c_int;
type Query = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
type Version = unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int;
type Send = unsafe extern "C" fn(*const u8, c_int, Handle, c_int, c_int, Handle) -> c_int;
type Recv =
    unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Status) -> c_int;
type Allgather =
    unsafe extern "C" fn(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle) -> c_int;

pub struct Mpi {
    pub rank: usize,
    pub size: usize,
    world: Handle,
    byte: Handle,
    send: Send,
    recv: Recv,
    allgather: Allgather,
    finalize: unsafe extern "C" fn() -> c_int,
}

/// The definition that a linked program would get, which may be a tool's.
///
/// # Safety
/// `T` must be the type of a pointer to it.
unsafe fn symbol<T: Copy>(name: &str) -> Result<T> {
    // SAFETY: passed on to the caller. The program's own scope is never unloaded.
    let symbol = unsafe { Library::this().get::<T>(name) };
    Ok(*symbol.ok().with_context(|| format!("the MPI library has no {name}"))?)
}

fn check(call: &str, error: c_int) -> Result<()> {
    ensure!(error == 0, "{call} failed with error {error}");
    Ok(())
}

impl Mpi {
    pub fn init(path: &Path) -> Result<Self> {
        // SAFETY: it is preloaded, so this runs no code. If that failed, this tells why.
        let loaded = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) };
        loaded.with_context(|| format!("cannot load {}", path.display()))?.into_raw();
        // SAFETY: the types are the standard's, and Open MPI's handles are addresses of variables.
        unsafe {
            let (world, byte) = match library::abi_of(path)? {
                Abi::OpenMpi => (symbol("ompi_mpi_comm_world")?, symbol("ompi_mpi_byte")?),
                Abi::Mpich => (0x4400_0000, 0x4c00_010d),
                Abi::Standard => (0x101, 0x247),
            };
            check("MPI_Init", symbol::<Init>("MPI_Init")?(ptr::null_mut(), ptr::null_mut()))?;
            let query = |name| {
                let mut number = 0;
                check(name, symbol::<Query>(name)?(world, &mut number)).map(|()| number as usize)
            };
            Ok(Self {
                rank: query("MPI_Comm_rank")?,
                size: query("MPI_Comm_size")?,
                world,
                byte,
                send: symbol("MPI_Send")?,
                recv: symbol("MPI_Recv")?,
                allgather: symbol("MPI_Allgather")?,
                finalize: symbol("MPI_Finalize")?,
            })
        }
    }

    /// Empty before MPI 3.
    pub fn version(&self) -> String {
        let mut text = vec![0; MAX_VERSION_BYTES + 1];
        // SAFETY: the type is the standard's, and no library writes more than that.
        _ = unsafe {
            symbol::<Version>("MPI_Get_library_version").map(|get| get(text.as_mut_ptr(), &mut 0))
        };
        CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn is_cuda_aware(&self) -> bool {
        // SAFETY: that is its type in Open MPI and in MPICH.
        unsafe {
            symbol::<unsafe extern "C" fn() -> c_int>("MPIX_Query_cuda_support")
                .is_ok_and(|ask| ask() == 1)
        }
    }

    pub fn send(&self, bytes: &[u8], to: usize) -> Result<()> {
        // SAFETY: the slice is readable.
        unsafe { self.send_from(bytes, to) }
    }

    pub fn recv(&self, bytes: &mut [u8], from: usize) -> Result<()> {
        // SAFETY: the slice is writable.
        unsafe { self.recv_into(bytes, from) }
    }

    /// # Safety
    /// The library must be able to read `bytes`, which may be device memory.
    pub unsafe fn send_from(&self, bytes: *const [u8], to: usize) -> Result<()> {
        // SAFETY: it is done with the bytes when it returns.
        check("MPI_Send", unsafe {
            (self.send)(bytes.cast(), bytes.len() as c_int, self.byte, to as c_int, 0, self.world)
        })
    }

    /// # Safety
    /// The library must be able to write `bytes`, which may be device memory.
    pub unsafe fn recv_into(&self, bytes: *mut [u8], from: usize) -> Result<()> {
        let (count, status) = (bytes.len() as c_int, &mut Status::default());
        // SAFETY: it writes at most the bytes and the status, and is done with them when it returns.
        check("MPI_Recv", unsafe {
            (self.recv)(bytes.cast(), count, self.byte, from as c_int, 0, self.world, status)
        })
    }

    pub fn allgather<const N: usize>(&self, own: &[u8; N]) -> Result<Vec<[u8; N]>> {
        let (mut all, count) = (vec![[0; N]; self.size], N as c_int);
        let into = all.as_mut_ptr().cast();
        // SAFETY: `all` has room for each rank's bytes.
        check("MPI_Allgather", unsafe {
            (self.allgather)(own.as_ptr(), count, self.byte, into, count, self.byte, self.world)
        })?;
        Ok(all)
    }

    pub fn finalize(self) {
        // SAFETY: takes nothing, and no call can follow.
        unsafe { (self.finalize)() };
    }
}
