/* Two processes that use verbs themselves, with no launcher. One sends a buffer twice,
 * and the pages of one side are replaced in between. Prints "ok" or "CORRUPT" for the second time.
 *
 *   engine faulty|corrected post|wr|wr-list|receive|target|target-wr|target-inline
 */
#define _GNU_SOURCE
#include <err.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define NEED(condition) ((condition) ? (void)0 : err(2, "line %d", __LINE__))

enum { BYTES = 64 << 10, INLINE_BYTES = 16, GID_INDEX = 1 };

struct card {
    union ibv_gid gid;
    uint64_t address;
    uint32_t queue_pair, key;
};

static const char *how;
static int channel;
static char *buffer;
static struct ibv_pd *domain;
static struct ibv_cq *completions;
static struct ibv_qp *queue;
static struct ibv_mr *region;
static struct card own, peer;

static bool is(const char *start)
{
    return !strncmp(how, start, strlen(start));
}

/* Also a barrier. */
static void swap_cards(void)
{
    NEED(write(channel, &own, sizeof own) == sizeof own);
    NEED(recv(channel, &peer, sizeof peer, MSG_WAITALL) == sizeof peer);
}

static void map_buffer(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (buffer ? MAP_FIXED : 0);
    buffer = mmap(buffer, BYTES, PROT_READ | PROT_WRITE, flags, -1, 0); /* mark: release */
}

static void register_buffer(void)
{
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    region = ibv_reg_mr(domain, buffer, BYTES, access); /* mark: registration */
    NEED(region);
    own.address = (uintptr_t)buffer, own.key = region->rkey;
}

static void connect_to_peer(void)
{
    struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    NEED(context && !ibv_query_gid(context, 1, GID_INDEX, &own.gid));
    NEED((domain = ibv_alloc_pd(context)) && (completions = ibv_create_cq(context, 4, 0, 0, 0)));
    struct ibv_qp_init_attr_ex wanted = {
        .send_cq = completions,
        .recv_cq = completions,
        .cap = {4, 4, 2, 1, INLINE_BYTES},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = domain,
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
    };
    NEED((queue = ibv_create_qp_ex(context, &wanted)));
    own.queue_pair = queue->qp_num;
    map_buffer();
    register_buffer();
    swap_cards();
    struct ibv_qp_attr next = {
        .qp_state = IBV_QPS_INIT,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .port_num = 1,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer.queue_pair,
        .ah_attr = {{peer.gid, 0, GID_INDEX, 1, 0}, .is_global = 1, .port_num = 1},
        .timeout = 20,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
    NEED(!ibv_modify_qp(queue, &next,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    next.qp_state = IBV_QPS_RTR;
    NEED(!ibv_modify_qp(queue, &next,
                        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                            IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    next.qp_state = IBV_QPS_RTS;
    NEED(!ibv_modify_qp(queue, &next,
                        IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                            IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void complete(void)
{
    struct ibv_wc done;
    while (!ibv_poll_cq(completions, 1, &done))
        usleep(1000);
    NEED(done.status == IBV_WC_SUCCESS);
}

static struct ibv_sge part(int start, int length)
{
    return (struct ibv_sge){own.address + start, length, region->lkey};
}

static void post(void)
{
    struct ibv_sge whole = part(0, BYTES);
    struct ibv_send_wr *refused, work = {.sg_list = &whole, .num_sge = 1};
    work.opcode = is("receive") ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
    work.wr.rdma.remote_addr = peer.address, work.wr.rdma.rkey = peer.key;
    NEED(!ibv_post_send(queue, &work, &refused)); /* mark: post */
}

static void post_in_steps(void)
{
    struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(queue);
    struct ibv_sge halves[] = {part(0, BYTES / 2), part(BYTES / 2, BYTES / 2)};
    ibv_wr_start(extended);
    extended->wr_flags = IBV_SEND_SIGNALED | (is("target-inline") ? IBV_SEND_INLINE : 0);
    ibv_wr_rdma_write(extended, peer.key, peer.address);
    if (is("target-inline"))
        ibv_wr_set_inline_data(extended, buffer, INLINE_BYTES);
    else if (is("wr-list"))
        ibv_wr_set_sge_list(extended, 2, halves); /* mark: wr-list */
    else
        ibv_wr_set_sge(extended, region->lkey, own.address, BYTES); /* mark: wr */
    NEED(!ibv_wr_complete(extended));
}

static void send_value(char value)
{
    memset(buffer, value, BYTES);
    swap_cards();
    (is("wr") || is("target-") ? post_in_steps : post)();
    complete();
    swap_cards();
}

static bool receives(char value)
{
    struct ibv_sge whole = part(0, BYTES);
    struct ibv_recv_wr *refused, work = {.sg_list = &whole, .num_sge = 1};
    if (is("receive"))
        NEED(!ibv_post_recv(queue, &work, &refused)); /* mark: receive */
    swap_cards();
    if (is("receive"))
        complete();
    swap_cards();
    return *buffer == value;
}

/* The release comes first here too, but nothing uses the key before it has ended. */
static void replace_pages(bool is_corrected)
{
    map_buffer();
    if (is_corrected) {
        NEED(!ibv_dereg_mr(region));
        register_buffer();
    }
}

int main(int argc, char **argv)
{
    int ends[2], status;
    NEED(argc == 3 && !socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    how = argv[2];
    bool is_sender = !fork();
    channel = ends[is_sender];
    close(ends[!is_sender]);
    connect_to_peer();
    if (is_sender)
        send_value(1);
    else
        NEED(receives(1));
    if (is_sender != (is("target") || is("receive")))
        replace_pages(!strcmp(argv[1], "corrected"));
    if (is_sender)
        return send_value(2), 0;
    puts(receives(2) ? "ok" : "CORRUPT");
    NEED(wait(&status) > 0 && status == 0);
    return ibv_dereg_mr(region);
}
