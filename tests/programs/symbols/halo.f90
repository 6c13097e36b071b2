! Allocates and sends from a module procedure, an external one and the main program.
module halo
  use mpi_f08
  implicit none
  integer, allocatable :: cells(:)
contains
  subroutine resize(count)
    integer, intent(in) :: count
    allocate (cells(count)) ! mark: allocate
    cells = 0
  end subroutine
end module

subroutine share()
  use halo
  implicit none
  call MPI_Bcast(cells, size(cells), MPI_INTEGER, 0, MPI_COMM_WORLD) ! mark: broadcast
  cells(1) = 1
end subroutine

program solver
  use halo
  implicit none
  call MPI_Init()
  call resize(2**18) ! mark: resize
  call share()
  call MPI_Finalize()
end program
