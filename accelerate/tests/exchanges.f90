! The six calls through Fortran's bindings, which reach the library by other names. It stops with 99 on wrong data.
program exchanges
  implicit none
  include 'mpif.h'
  integer :: me, ranks, code, i
  integer, allocatable :: ones(:), starts(:), types(:), sent(:), came(:), right(:)
  double precision, allocatable :: vector(:)
  complex(kind(1d0)) :: total(1)

  call MPI_Init(code)
  call MPI_Comm_rank(MPI_COMM_WORLD, me, code)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, code)
  starts = [(i, i = 0, ranks - 1)]
  ones = 0 * starts + 1
  types = ones * MPI_INTEGER
  sent = 10 * me + starts
  right = 10 * starts + me

  came = -ones
  call MPI_Alltoall(sent, 1, MPI_INTEGER, came, 1, MPI_INTEGER, MPI_COMM_WORLD, code)
  if (any(came /= right)) stop 99
  came = sent
  call MPI_Alltoallv(MPI_IN_PLACE, ones, starts, MPI_INTEGER, came, ones, starts, MPI_INTEGER, MPI_COMM_WORLD, code)
  if (any(came /= right)) stop 99
  came = -ones
  call MPI_Alltoallw(sent, ones, 4 * starts, types, came, ones, 4 * starts, types, MPI_COMM_WORLD, code)
  if (any(came /= right)) stop 99
  call MPI_Reduce_scatter(sent, came, ones, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, code)
  if (came(1) /= sum(right)) stop 99
  vector = sent
  call MPI_Reduce_scatter_block(MPI_IN_PLACE, vector, 1, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, code)
  if (vector(1) /= maxval(right)) stop 99
  total = cmplx(me, 1)
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_DOUBLE_COMPLEX, MPI_SUM, MPI_COMM_WORLD, code)
  if (total(1) /= cmplx(sum(starts), ranks)) stop 99
  call MPI_Finalize(code)
end program
