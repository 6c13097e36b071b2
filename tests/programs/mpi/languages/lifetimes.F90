! One fault of each kind that shows in the calls alone: lifetimes faulty|corrected
program lifetimes
#ifdef USE_MPI_F08
  use mpi_f08
  implicit none
  type(MPI_Request) :: request
  type(MPI_Win) :: window
  type(MPI_Datatype) :: types(2)
#else
  use mpi
  implicit none
  integer :: request, window, types(2)
#endif
  integer, parameter :: n = 250
  integer(MPI_ADDRESS_KIND), parameter :: bytes = 4 * n, first = 0
  integer, allocatable :: row(:), counts(:)
  integer :: inbox(2 * n), outbox(2), places(2), rank, peer, e
  character(16) :: variant
  logical :: faulty

  call get_command_argument(1, variant)
  faulty = variant == 'faulty'
  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  peer = 1 - rank

  allocate (row(n), source=1)
  call MPI_Isend(row, n, MPI_INTEGER, peer, 0, MPI_COMM_WORLD, request, e) ! mark: freed request
  call MPI_Request_free(request, e)
  if (faulty) deallocate (row)
  call receive()
  call MPI_Barrier(MPI_COMM_WORLD, e)
  if (.not. faulty) deallocate (row)

  allocate (row(n), source=1)
  call MPI_Send_init(row, n, MPI_INTEGER, peer, 0, MPI_COMM_WORLD, request, e)
  if (faulty) deallocate (row) ! mark: persistent
  call MPI_Start(request, e)
  call receive()
  call MPI_Wait(request, MPI_STATUS_IGNORE, e)
  call MPI_Request_free(request, e)
  if (.not. faulty) deallocate (row)

  allocate (row(n), source=1)
  call MPI_Isend(row, merge(n + 16, n, faulty), MPI_INTEGER, peer, 0, MPI_COMM_WORLD, request, e) ! mark: overrun
  call receive()
  call MPI_Wait(request, MPI_STATUS_IGNORE, e)

  call MPI_Win_create(row, bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, window, e)
  if (faulty) deallocate (row)
  call MPI_Win_fence(0, window, e)
  call MPI_Get(inbox, 1, MPI_INTEGER, peer, first, 1, MPI_INTEGER, window, e) ! mark: access
  call MPI_Win_fence(0, window, e)
  call MPI_Win_free(window, e)

  ! A binding may convert the datatypes into an array that it frees itself, which is not reported.
  allocate (counts(2), source=1)
  outbox = rank
  places = [0, 4]
  types = MPI_INTEGER
  call MPI_Ialltoallw(outbox, counts, places, types, inbox, counts, places, types, MPI_COMM_WORLD, request, e) ! mark: counts
  if (faulty) deallocate (counts)
  call MPI_Wait(request, MPI_STATUS_IGNORE, e)

  call MPI_Ibarrier(MPI_COMM_WORLD, request, e) ! mark: barrier
  call MPI_Barrier(MPI_COMM_WORLD, e)
  if (.not. faulty) call MPI_Wait(request, MPI_STATUS_IGNORE, e)
  call MPI_Finalize(e)
contains
  subroutine receive()
    call MPI_Recv(inbox, 2 * n, MPI_INTEGER, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)
  end subroutine
end program
