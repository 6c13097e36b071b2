! A local array and the temporary for an expression both die when their subroutine returns.
! The command line and the output are those of cases.h.
module posting
  use mpi
  implicit none
  integer, parameter :: n = 8000, world = MPI_COMM_WORLD
  integer :: e
  logical :: faulty
contains
  subroutine finish(request)
    integer :: request
    call MPI_Barrier(world, e)
    call MPI_Wait(request, MPI_STATUS_IGNORE, e)
  end subroutine

  subroutine post_local(request)
    integer :: request, row(n)
    row = 1
    call MPI_Isend(row(1), n, MPI_INTEGER, 1, 0, world, request, e) ! mark: local transfer
    if (.not. faulty) call finish(request)
  end subroutine

  subroutine post_sum(step, request)
    integer :: step, request
    integer, save :: next
    next = step + 1
    if (faulty) then
      call MPI_Isend(step + 1, 1, MPI_INTEGER, 1, 0, world, request, e) ! mark: expression transfer
    else
      call MPI_Isend(next, 1, MPI_INTEGER, 1, 0, world, request, e)
    end if
  end subroutine

  subroutine scribble()
    integer, volatile :: locals(2 * n)
    locals = 0
  end subroutine

  subroutine receive(name, count)
    character(*) :: name
    integer :: count
    integer, save :: row(n)
    call MPI_Barrier(world, e)
    call MPI_Recv(row, count, MPI_INTEGER, 0, 0, world, MPI_STATUS_IGNORE, e)
    print '(3a)', name, ' ', trim(merge('ok   ', 'WRONG', all(row(:count) == 1)))
  end subroutine
end module

program frames
  use posting
  implicit none
  integer :: rank, request
  character(16) :: variant
  ! Calls through these are not inlined.
  procedure(post_local), pointer :: local => post_local
  procedure(post_sum), pointer :: sum => post_sum
  procedure(scribble), pointer :: other => scribble

  call get_command_argument(1, variant)
  faulty = variant == 'faulty'
  call MPI_Init(e)
  call MPI_Comm_rank(world, rank, e)
  if (rank == 1) then
    call receive('local', n)
    call receive('expression', 1)
  else
    call local(request)
    call other()
    if (faulty) call finish(request)
    call sum(0, request)
    call finish(request)
  end if
  call MPI_Finalize(e)
end program
