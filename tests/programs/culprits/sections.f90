! Buffers that are freed under a send: two by the compiler, and one by the program.
program sections
  use mpi
  implicit none
  integer, allocatable :: field(:, :), row(:)
  integer :: n, request, e

  call MPI_Init(e)
  n = 40 + command_argument_count()
  allocate (field(n, n), row(n), source=1)

  call MPI_Isend(field(2, :), n, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, e) ! mark: section
  call finish()

  call post(field(3, :)) ! mark: wrapped
  call finish()

  call MPI_Isend(row, n, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, e)
  deallocate (row) ! mark: deallocate
  call finish()
  call MPI_Finalize(e)

contains

  subroutine post(buffer)
    integer :: buffer(*)
    call MPI_Isend(buffer, n, MPI_INTEGER, 0, 0, MPI_COMM_SELF, request, e)
  end subroutine

  subroutine finish()
    integer :: inbox(n)
    call MPI_Recv(inbox, n, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE, e)
    call MPI_Wait(request, MPI_STATUS_IGNORE, e)
  end subroutine
end program
