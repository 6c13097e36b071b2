! Arrays are used before the wait. The command line and the output are those of cases.h.
program early
  use mpi
  implicit none
  integer, parameter :: world = MPI_COMM_WORLD, n = 65536
  integer :: rank, request, e, seen(1)
  integer, allocatable, volatile :: field(:)
  character(16) :: variant

  call get_command_argument(1, variant)
  call MPI_Init(e)
  call MPI_Comm_rank(world, rank, e)
  allocate (field(n))
  field = rank
  if (rank == 0) then
    call MPI_Irecv(field, n, MPI_INTEGER, 1, 0, world, request, e) ! mark: load transfer
    if (variant /= 'faulty') call meet_and_wait()
    seen = field(n/2) ! mark: load access
    if (variant == 'faulty') call meet_and_wait()
    call MPI_Send(seen, 1, MPI_INTEGER, 1, 1, world, e)

    call MPI_Isend(field, n, MPI_INTEGER, 1, 0, world, request, e) ! mark: store transfer
    if (variant /= 'faulty') call meet_and_wait()
    field(n/2) = 7 ! mark: store access
    if (variant == 'faulty') call meet_and_wait()
  else
    call MPI_Barrier(world, e)
    call MPI_Send(field, n, MPI_INTEGER, 0, 0, world, e)
    call MPI_Recv(seen, 1, MPI_INTEGER, 0, 1, world, MPI_STATUS_IGNORE, e)
    print '(2a)', 'load ', trim(merge('ok   ', 'WRONG', seen(1) == 1))

    call MPI_Barrier(world, e)
    call MPI_Recv(field, n, MPI_INTEGER, 0, 0, world, MPI_STATUS_IGNORE, e)
    print '(2a)', 'store ', trim(merge('ok   ', 'WRONG', all(field == 1)))
  end if
  call MPI_Finalize(e)

contains

  subroutine meet_and_wait()
    call MPI_Barrier(world, e)
    call MPI_Wait(request, MPI_STATUS_IGNORE, e)
  end subroutine
end program
