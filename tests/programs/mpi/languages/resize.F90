! As resize.cc, through the binding that -DMPIF_H, -DUSE_MPI or -DUSE_MPI_F08 chooses.
program resize
    use, intrinsic :: iso_c_binding
#if defined(USE_MPI_F08)
    use mpi_f08
#elif defined(USE_MPI)
    use mpi
#endif
    implicit none
#ifdef MPIF_H
    include 'mpif.h'
#endif

    interface
        subroutine cuda_host_alloc(address, length, flags) bind(c, name='cudaHostAlloc')
            import
            type(c_ptr), intent(out) :: address
            integer(c_size_t), value :: length
            integer(c_int), value :: flags
        end subroutine
        subroutine cuda_free_host(address) bind(c, name='cudaFreeHost')
            import
            type(c_ptr), value :: address
        end subroutine
    end interface

    integer, parameter :: count = 2**18
    integer :: rank, error, total(1)
#ifdef USE_MPI_F08
    type(MPI_Comm), parameter :: world = MPI_COMM_WORLD
#else
    integer, parameter :: world = MPI_COMM_WORLD
#endif

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    total = 0
    call exchange(1 - rank, 1)
    call exchange(1 - rank, 2)
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, world, error) ! mark: sum
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, world, error) ! mark: sum again
    if (rank == 0) print '(a, i0)', 'total ', total
    call MPI_Finalize(error)

contains

    subroutine exchange(peer, value)
        integer, intent(in) :: peer, value
        integer, allocatable :: out(:)
        integer, pointer, contiguous, asynchronous :: in(:)
        type(c_ptr) :: pinned
#ifdef USE_MPI_F08
        type(MPI_Request) :: request
#else
        integer :: request
#endif
        allocate (out(count), source=value)
        call cuda_host_alloc(pinned, count * c_sizeof(0_c_int), 0) ! mark: allocate
        call c_f_pointer(pinned, in, [count])
        call MPI_Irecv(in, count, MPI_INTEGER, peer, 0, world, request, error) ! mark: receive
        call MPI_Send(out, count, MPI_INTEGER, peer, 0, world, error) ! mark: send
        call MPI_Wait(request, MPI_STATUS_IGNORE, error)
        total = total + in(count)
        call cuda_free_host(pinned) ! mark: release
    end subroutine

end program
