#include "textflag.h"

TEXT ·divertClock(SB), NOSPLIT, $0-0
	MOVQ runtime·vdsoClockgettimeSym(SB), AX
	MOVQ AX, ·kernelClock(SB)
	LEAQ offsetClock<>(SB), AX
	MOVQ AX, runtime·vdsoClockgettimeSym(SB)
	RET

// offsetClock is called as C is, with the clock's id in DI and a timespec in SI.
TEXT offsetClock<>(SB), NOSPLIT|NOFRAME, $0-0
	PUSHQ DI
	PUSHQ SI
	PUSHQ SI // for alignment
	MOVQ  ·kernelClock(SB), AX
	CALL  AX
	POPQ  SI
	POPQ  SI
	POPQ  DI
	TESTL DI, DI // CLOCK_REALTIME is 0.
	JNE   done
	MOVQ  ·offset(SB), CX
	MOVQ  (CX), CX
	ADDQ  CX, (SI)

done:
	RET
