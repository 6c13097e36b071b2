//! Tells the libraries' start-up and shutdown from the program's own work.

use crate::report::Location;

const CALLS: &str = "MPI_Init MPI_Init_thread MPI_Session_init MPI_Finalize MPI_Session_finalize \
    cuInit cuCtxCreate cuDevicePrimaryCtxRetain cudaSetDevice cudaInitDevice";

/// `api` is the name of a call, `stack` its frames from the innermost, and `site` the user's own.
pub fn is_start_up(api: &str, stack: &[Location], site: Option<&Location>) -> bool {
    let is_import = |frame: &Location| {
        frame.file.as_ref().is_some_and(|file| file.starts_with("<frozen importlib"))
    };
    let is_listed = |name: &str| CALLS.split(' ').any(|call| call == name);
    // A plugin that MPI loads hides `api`, but the stack still leads through `PMPI_Init`.
    let mut functions = stack.iter().filter_map(|frame| frame.function.as_deref());
    is_listed(api)
        || functions.any(|name| is_listed(name.trim_start_matches('P')))
        || stack.iter().take_while(|&frame| Some(frame) != site).any(is_import)
}
