package task

import (
	"github.com/troupe/troupe/internal/engine/loop"
	m "github.com/troupe/troupe/messages"
)

// Chart holds every move of a task. A reboot or a new round leads back to waiting.
var Chart = loop.Chart[m.TaskPhase]{
	m.TaskWaiting:   {m.TaskPreparing, m.TaskDead},
	m.TaskPreparing: {m.TaskStarting, m.TaskBackoff, m.TaskDead, m.TaskWaiting},
	m.TaskStarting:  {m.TaskRunning, m.TaskPreparing, m.TaskBackoff, m.TaskDead, m.TaskWaiting},
	m.TaskRunning:   {m.TaskDraining, m.TaskBackoff, m.TaskDead, m.TaskWaiting},
	m.TaskDraining:  {m.TaskStopping, m.TaskPreparing, m.TaskBackoff, m.TaskDead, m.TaskWaiting},
	m.TaskStopping:  {m.TaskPreparing, m.TaskBackoff, m.TaskDead, m.TaskWaiting},
	m.TaskBackoff:   {m.TaskPreparing, m.TaskDead, m.TaskWaiting},
	m.TaskDead:      {m.TaskWaiting},
}
