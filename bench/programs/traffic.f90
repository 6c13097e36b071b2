! The "small" exchange of traffic.c, from Fortran.
program traffic
  use mpi
  implicit none
  integer :: ierr, face, round, trial, requests(12)
  double precision :: inbox(8, 6), outbox(8, 6), start, finish, best
  call MPI_Init(ierr)
  outbox = 1
  best = huge(best)
  do trial = 1, 7
    call cpu_time(start)
    do round = 1, 3000
      do face = 1, 6
        call MPI_Irecv(inbox(1, face), 8, MPI_DOUBLE_PRECISION, 0, face, MPI_COMM_SELF, requests(face), ierr)
      end do
      do face = 1, 6
        call MPI_Isend(outbox(1, face), 8, MPI_DOUBLE_PRECISION, 0, face, MPI_COMM_SELF, requests(6 + face), ierr)
      end do
      call MPI_Waitall(12, requests, MPI_STATUSES_IGNORE, ierr)
    end do
    call cpu_time(finish)
    best = min(best, (finish - start) * 1d9 / 39000)
  end do
  print '(a, f0.1, a)', 'result ', best, ' 0'
  call MPI_Finalize(ierr)
end program
