// Vectors that lose their block under a send. Only some of them do so by growing.
#include <mpi.h>

#include <vector>

using Row = std::vector<double>;

static MPI_Request request;

static void post(Row &row)
{
    MPI_Isend(row.data(), 8, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, &request);
}

static void finish()
{
    double inbox[8];
    MPI_Recv(inbox, 8, MPI_DOUBLE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    Row pushed(8), resized(8), reserved(8);
    post(pushed);
    pushed.push_back(1); /* mark: push_back */
    finish();

    post(resized);
    resized.resize(100); /* mark: resize */
    finish();

    reserved.reserve(100);
    post(reserved);
    reserved.resize(100);
    finish();

    std::vector<Row> rows(2, Row(8));
    post(rows[1]);
    rows.resize(1); /* mark: shrink */
    finish();
    MPI_Finalize();
}
