package task

import (
	"github.com/troupe/troupe/internal/engine/loop"
	m "github.com/troupe/troupe/messages"
)

// Chart holds every move of a task. A reboot or a new round leads back to waiting.
var Chart = loop.Chart[m.TaskPhase]{
	{From: m.TaskWaiting, To: []m.TaskPhase{m.TaskPreparing, m.TaskDead}},
	{From: m.TaskPreparing, To: []m.TaskPhase{m.TaskStarting, m.TaskBackoff, m.TaskDead, m.TaskWaiting}},
	{From: m.TaskStarting, To: []m.TaskPhase{m.TaskRunning, m.TaskPreparing, m.TaskBackoff, m.TaskDead, m.TaskWaiting}},
	{From: m.TaskRunning, To: []m.TaskPhase{m.TaskDraining, m.TaskBackoff, m.TaskDead, m.TaskWaiting}},
	{From: m.TaskDraining, To: []m.TaskPhase{m.TaskStopping, m.TaskPreparing, m.TaskBackoff, m.TaskDead, m.TaskWaiting}},
	{From: m.TaskStopping, To: []m.TaskPhase{m.TaskPreparing, m.TaskBackoff, m.TaskDead, m.TaskWaiting}},
	{From: m.TaskBackoff, To: []m.TaskPhase{m.TaskPreparing, m.TaskDead, m.TaskWaiting}},
	{From: m.TaskDead, To: []m.TaskPhase{m.TaskWaiting}},
}
