//! MPI-IO. A file's handle is a pointer in every interface.

use pinwatch_trace::Access::{self, Read, Write};
use pinwatch_trace::Channel;

use super::Inside;
use super::arguments::Arguments;
use super::beginning::Describe;
use super::mpi_hooks;
use super::transfer::{blocking, ending, nonblocking, owned};
use crate::dispatch::Call;

mpi_hooks! {
    "File_read" ["", "_c"] => |call, mpi| blocking(call, mpi, read),
    "File_read_all" ["", "_c"] => |call, mpi| blocking(call, mpi, read),
    "File_read_shared" ["", "_c"] => |call, mpi| blocking(call, mpi, read),
    "File_read_ordered" ["", "_c"] => |call, mpi| blocking(call, mpi, read),
    "File_read_at" ["", "_c"] => |call, mpi| blocking(call, mpi, read_at),
    "File_read_at_all" ["", "_c"] => |call, mpi| blocking(call, mpi, read_at),
    "File_iread" ["", "_c"] => |call, mpi| nonblocking(call, mpi, 4, read),
    "File_iread_all" ["", "_c"] => |call, mpi| nonblocking(call, mpi, 4, read),
    "File_iread_shared" ["", "_c"] => |call, mpi| nonblocking(call, mpi, 4, read),
    "File_iread_at" ["", "_c"] => |call, mpi| nonblocking(call, mpi, 5, read_at),
    "File_iread_at_all" ["", "_c"] => |call, mpi| nonblocking(call, mpi, 5, read_at),
    "File_read_all_begin" ["", "_c"] => |call, mpi| begin_split(call, mpi, read),
    "File_read_ordered_begin" ["", "_c"] => |call, mpi| begin_split(call, mpi, read),
    "File_read_at_all_begin" ["", "_c"] => |call, mpi| begin_split(call, mpi, read_at),
    "File_read_all_end" [""] => end_split,
    "File_read_ordered_end" [""] => end_split,
    "File_read_at_all_end" [""] => end_split,

    "File_write" ["", "_c"] => |call, mpi| blocking(call, mpi, write),
    "File_write_all" ["", "_c"] => |call, mpi| blocking(call, mpi, write),
    "File_write_shared" ["", "_c"] => |call, mpi| blocking(call, mpi, write),
    "File_write_ordered" ["", "_c"] => |call, mpi| blocking(call, mpi, write),
    "File_write_at" ["", "_c"] => |call, mpi| blocking(call, mpi, write_at),
    "File_write_at_all" ["", "_c"] => |call, mpi| blocking(call, mpi, write_at),
    "File_iwrite" ["", "_c"] => |call, mpi| nonblocking(call, mpi, 4, write),
    "File_iwrite_all" ["", "_c"] => |call, mpi| nonblocking(call, mpi, 4, write),
    "File_iwrite_shared" ["", "_c"] => |call, mpi| nonblocking(call, mpi, 4, write),
    "File_iwrite_at" ["", "_c"] => |call, mpi| nonblocking(call, mpi, 5, write_at),
    "File_iwrite_at_all" ["", "_c"] => |call, mpi| nonblocking(call, mpi, 5, write_at),
    "File_write_all_begin" ["", "_c"] => |call, mpi| begin_split(call, mpi, write),
    "File_write_ordered_begin" ["", "_c"] => |call, mpi| begin_split(call, mpi, write),
    "File_write_at_all_begin" ["", "_c"] => |call, mpi| begin_split(call, mpi, write_at),
    "File_write_all_end" [""] => end_split,
    "File_write_ordered_end" [""] => end_split,
    "File_write_at_all_end" [""] => end_split,

    // These make collective calls of their own, which would pass for the program's.
    "File_open" [""] => |call, _| call.forward(),
    "File_close" [""] => |call, _| call.forward(),
    "File_sync" [""] => |call, _| call.forward(),
    "File_set_view" [""] => |call, _| call.forward(),
    "File_set_info" [""] => |call, _| call.forward(),
    "File_set_size" [""] => |call, _| call.forward(),
    "File_set_atomicity" [""] => |call, _| call.forward(),
    "File_preallocate" [""] => |call, _| call.forward(),
    "File_seek_shared" [""] => |call, _| call.forward(),
}

fn buffer(arguments: &mut Arguments, access: Access, index: usize) -> Option<()> {
    arguments.triple(access, index)?;
    arguments.set_channel(Channel::File);
    Some(())
}

fn read(arguments: &mut Arguments) -> Option<()> {
    buffer(arguments, Write, 1)
}

fn read_at(arguments: &mut Arguments) -> Option<()> {
    buffer(arguments, Write, 2)
}

fn write(arguments: &mut Arguments) -> Option<()> {
    buffer(arguments, Read, 1)
}

fn write_at(arguments: &mut Arguments) -> Option<()> {
    buffer(arguments, Read, 2)
}

fn begin_split(call: &Call, mpi: &Inside, describe: Describe) -> usize {
    owned(call, mpi, || call.word(0), 0, describe)
}

fn end_split(call: &mut Call, _: &Inside) -> usize {
    ending(call, call.arguments[0], |_| true)
}
