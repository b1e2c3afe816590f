//go:build ignore

// The benchmark's task. It writes "KIND PID NANOSECONDS" to the FIFO that its argument
// names when it starts (S), gets SIGHUP (H), and is told to stop (T).
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static void record(int fifo, char kind) {
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	dprintf(fifo, "%c %d %lld%09ld\n", kind, getpid(), (long long)now.tv_sec, now.tv_nsec);
}

int main(int argc, char **argv) {
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);

	int fifo = argc == 2 ? open(argv[1], O_WRONLY) : -1;
	if (fifo < 0) {
		perror("usage: task FIFO");
		return 1;
	}
	record(fifo, 'S');
	for (int got; sigwait(&signals, &got) == 0 && got == SIGHUP;)
		record(fifo, 'H');
	record(fifo, 'T');
	return 0;
}
