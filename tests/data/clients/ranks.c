/* An MPI program that shows where it runs.
 *
 *   ranks NAME [GATE]
 *
 * Rank 0 adds a line to the file "events" at the start and at the end, with "node/NAME/pid" for each rank.
 * With GATE, the ranks stay until that file exists. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WIDTH = 64, MAX_RANKS = 16 };

static void report(const char *path, const char *head, char places[][WIDTH], int count) {
    FILE *file = fopen(path, "a");
    if (!file) MPI_Abort(MPI_COMM_WORLD, 1);
    fputs(head, file);
    for (int rank = 0; rank < count; rank++) fprintf(file, " %s", places[rank]);
    fputs("\n", file);
    fclose(file);
}

int main(int argc, char **argv) {
    char place[WIDTH] = "", places[MAX_RANKS][WIDTH];
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc < 2 || size > MAX_RANKS) MPI_Abort(MPI_COMM_WORLD, 2);

    /* The test cluster's nodes share one host name. */
    snprintf(place, WIDTH, "%s/%s/%d", getenv("SLURMD_NODENAME"), argv[1], (int)getpid());
    MPI_Gather(place, WIDTH, MPI_CHAR, places, WIDTH, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (rank == 0) report("events", "start", places, size);
    while (argc > 2 && access(argv[2], F_OK) != 0) usleep(50000);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) report("events", "end", places, size);
    MPI_Finalize();
    return 0;
}
