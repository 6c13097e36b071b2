#ifndef SABOTEUR_H
#define SABOTEUR_H

#include <stdbool.h>

/* Applies to this thread's next MPI_Send or MPI_Recv. */
void damage_next_message(bool wanted);

#endif
