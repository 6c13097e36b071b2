! A row of a matrix is not contiguous, so MPI_Irecv is given a copy, which dies when it returns.
! The command line and the output are those of cases.h.
program freed_temporary
  use mpi
  implicit none
  integer, parameter :: world = MPI_COMM_WORLD
  integer, volatile :: n = 8 ! a copy of a known size would lie on the stack
  integer :: rank, request, e
  integer, allocatable :: field(:, :)
  integer, allocatable, volatile :: row(:), next_owner(:)
  character(16) :: variant

  call get_command_argument(1, variant)
  call MPI_Init(e)
  call MPI_Comm_rank(world, rank, e)
  allocate (field(n, n), row(n))
  field = 0
  row = rank
  if (rank == 1) then
    call MPI_Barrier(world, e)
    call MPI_Send(row, n, MPI_INTEGER, 0, 0, world, e)
  else
    if (variant == 'faulty') then
      call MPI_Irecv(field(1, :), n, MPI_INTEGER, 1, 0, world, request, e) ! mark: section transfer
    else
      call MPI_Irecv(row, n, MPI_INTEGER, 1, 0, world, request, e)
    end if
    ! The message lands here, and not in the allocator's own bookkeeping.
    allocate (next_owner(n))
    call MPI_Barrier(world, e)
    call MPI_Wait(request, MPI_STATUS_IGNORE, e)
    if (variant /= 'faulty') field(1, :) = row
    print '(2a)', 'section ', trim(merge('ok   ', 'WRONG', all(field(1, :) == 1)))
  end if
  call MPI_Finalize(e)
end program
