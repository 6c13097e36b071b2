// MPI calls from the program's callbacks, and error handlers that do not return.
//
//   callbacks CASE [bug]
//
// Each case is correct. With `bug`, a buffer is freed in flight afterwards, further down the stack.
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mpi.h>
#include <string>

static int in[64], out[64];
static MPI_Request pending[2];
static std::jmp_buf back;

__attribute__((noinline)) static void free_in_flight()
{
    MPI_Request request;
    void *row = std::calloc(64, 1);
    MPI_Isend(row, 64, MPI_CHAR, 0, 9, MPI_COMM_SELF, &request);
    std::free(row); /* mark: free */
    MPI_Recv(in, 64, MPI_CHAR, 0, 9, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void begin_exchange(int received, int sent)
{
    MPI_Irecv(in, received, MPI_INT, 0, 0, MPI_COMM_WORLD, &pending[0]);
    MPI_Isend(out, sent, MPI_INT, 0, 0, MPI_COMM_WORLD, &pending[1]);
}

static void reuse_the_buffers()
{
    MPI_Allreduce(in, out, 64, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    MPI_Allreduce(out, in, 64, MPI_INT, MPI_SUM, MPI_COMM_SELF);
}

// Optimized, this ends in a jump.
static int drain(MPI_Comm, int, void *, void *)
{
    static MPI_Status statuses[2];
    return MPI_Waitall(2, pending, statuses);
}

static void wait_at_finalize()
{
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, drain, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
    MPI_Irecv(in + 32, 8, MPI_INT, 0, 0, MPI_COMM_WORLD, &pending[0]);
    MPI_Isend(out, 8, MPI_INT, 0, 0, MPI_COMM_WORLD, &pending[1]);
}

static void generalized_request()
{
    auto query = [](void *, MPI_Status *status) {
        drain(MPI_COMM_NULL, 0, nullptr, nullptr);
        return MPI_Status_set_cancelled(status, 0);
    };
    MPI_Request outer;
    MPI_Status status;
    begin_exchange(8, 8);
    MPI_Grequest_start(query, [](void *) { return 0; }, [](void *, int) { return 0; }, nullptr, &outer);
    MPI_Grequest_complete(outer);
    MPI_Wait(&outer, &status);
    reuse_the_buffers();
}

static void on_error(MPI_Comm_errhandler_function *handle)
{
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(handle, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
}

static void jump(MPI_Comm *, int *, ...)
{
    std::longjmp(back, 1);
}

static void raise(MPI_Comm *, int *code, ...)
{
    throw *code;
}

static void bad_send()
{
    MPI_Send(out, 64, MPI_INT, 9999, 0, MPI_COMM_WORLD);
}

static void bad_isend()
{
    MPI_Isend(out, 64, MPI_INT, 9999, 0, MPI_COMM_WORLD, &pending[0]);
}

static void truncated_wait()
{
    MPI_Isend(out, 64, MPI_INT, 0, 0, MPI_COMM_WORLD, &pending[1]);
    MPI_Irecv(in, 8, MPI_INT, 0, 0, MPI_COMM_WORLD, &pending[0]);
    MPI_Wait(&pending[1], MPI_STATUS_IGNORE);
    MPI_Wait(&pending[0], MPI_STATUS_IGNORE);
}

template <void (*fail)()> static void by_jump()
{
    on_error(jump);
    if (!setjmp(back))
        fail(), std::exit(2);
    reuse_the_buffers();
}

template <void (*fail)()> static void by_exception()
{
    on_error(raise);
    try {
        fail(), std::exit(2);
    } catch (int) {
        reuse_the_buffers();
    }
}

static void failed_persistent_wait()
{
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Recv_init(in, 8, MPI_INT, 0, 0, MPI_COMM_WORLD, &pending[0]);
    MPI_Isend(out, 64, MPI_INT, 0, 0, MPI_COMM_WORLD, &pending[1]);
    MPI_Start(&pending[0]);
    MPI_Wait(&pending[1], MPI_STATUS_IGNORE);
    MPI_Wait(&pending[0], MPI_STATUS_IGNORE);
    reuse_the_buffers();
}

int main(int argc, char **argv)
{
    const std::map<std::string, void (*)()> cases = {
        {"wait-at-finalize", wait_at_finalize},
        {"generalized-request", generalized_request},
        {"jump-from-send", by_jump<bad_send>},
        {"jump-from-isend", by_jump<bad_isend>},
        {"jump-from-wait", by_jump<truncated_wait>},
        {"exception-from-send", by_exception<bad_send>},
        {"exception-from-wait", by_exception<truncated_wait>},
        {"failed-persistent-wait", failed_persistent_wait},
    };
    MPI_Init(&argc, &argv);
    cases.at(argv[1])();
    if (argc > 2)
        free_in_flight();
    MPI_Finalize();
    std::puts("done");
}
