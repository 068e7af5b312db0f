/*
 * A model of one child from its launch to the sweep, with kills and hung shutdowns in every order.
 * `make verify` checks the model under each configuration in configurations.toml, which also
 * explains the parameters. docs/contributing.md lists what the model assumes.
 *
 * Each step is atomic, and cites the code that does the step: file, function, line number and text.
 * The agent's steps and the kills from outside cite the line of the tests that acts them out.
 *
 * Server is the keeper server. Replacement is the keeper that takes over from a killed keeper.
 * First is a sandbox's first process, which also stands for bubblewrap.
 * Wrapper is a command that forks Pi. Sweep is a later run, and Caller is the user's own code.
 */

mtype = { Supervisor, Server, Keeper, Replacement, First, Wrapper, Pi, Descendant, Sweep, Caller };
#define ROLES 11

/* A set of processes is a bit mask. */
#define set_of(p)     (1 << (p))
#define TREE       (set_of(Wrapper) | set_of(Pi) | set_of(Descendant))
#define is_alive(p) ((living & set_of(p)) != 0)
#define LEADER     (WRAPPER -> Wrapper : Pi)
#define step(who, text) printf("STEP %d %e\n", __LINE__, who)

short living = set_of(Supervisor) | (KEEPER -> set_of(Server) : 0);
short born, got_sigterm, hung;

/* The supervisor's progress. TERMINATE and KILL also stand for its orders to the keeper. */
#define IDLE       0
#define OPENING     1
#define SPAWNING   2
#define RUNNING    3
#define ABORTING   4
#define CLOSED     5
#define TERMINATE  6
#define KILL       7
#define RESULT     8
byte stage = IDLE;
bool spawn_ordered, prompted, cancelled, settled;

/* The reports on the keeper's socket, which closes when the keeper and the server have closed it. */
bool ready, confined, spawned, exited, lost, ended, server_has_socket;
#define socket_is_closed \
    (!is_alive(Keeper) && !(is_alive(Server) && (server_has_socket || folder == UNMADE)))
#define needs_replacement (KEEPER && socket_is_closed && ready && !ended && phase[Replacement] == KEEPING)
#define sees_supervisor_dead (!is_alive(Supervisor) && (!SUPERVISOR_FORKS || WATCHES_SUPERVISOR))

/* The progress of each process that can end the tree. */
#define KEEPING    0
#define TERMINATING    1
#define KILLING    2
#define CLEANING_UP    3
#define DONE       4
byte phase[ROLES];
bool abandoned[ROLES], knows_descendant[ROLES];
short sent_sigterm[ROLES], found[ROLES];

/*
 * A subreaper finds every descendant. A keeper that traces loses a daemon when the daemon's parent
 * dies, unless a first process that the keeper knows adopts the daemon. A signal to Pi's process
 * group never reaches a daemon.
 */
#define finds_first(who) (SANDBOX && (who != Replacement || (confined && FIRST_IS_NOTED)))
#define finds_descendant(who) (KEEPER && \
    ((LINUX && who != Replacement) || !CLEARS_ENVIRONMENT || is_alive(Pi) || knows_descendant[who] || \
     (OWN_PIDS && finds_first(who))))
#define agents(who) (living & (finds_descendant(who) -> TREE : TREE & ~set_of(Descendant)))
#define members(who) (agents(who) | (finds_first(who) -> living & set_of(First) : 0))
bool spawn_passed_on;

#define UNMADE     0
#define EMPTY      1
#define NAMED      2
#define REMOVED    3
byte folder = UNMADE;
short lock_holders;
bool swept_from_its_owner;

/* Which processes have the pipe that carries the prompt, and the flag that names the task's file. */
short has_stdin, has_flag, took_the_task;
#define accepted (took_the_task & set_of(Pi))

/* Kills, cancellations and the agent's optional steps may stop. Any other step happens if it can. */
bool optional_steps_stopped;
bool run_was_killed, at_rest;

/* What a dead process knew is forgotten, which makes far fewer states. */
#define forget(who) sent_sigterm[who] = 0; found[who] = 0; abandoned[who] = 0; knows_descendant[who] = 0
/* When the first process of a pid namespace dies, the kernel kills all others in the namespace. */
inline die(victims) {
  living = living & ~(victims);
  living = living & ~(SANDBOX && OWN_PIDS && !is_alive(First) -> TREE & ~UNKILLABLE : 0);
  got_sigterm = got_sigterm & living; hung = hung & living
}

active proctype supervisor() {
end:
  do
  /* src/nursery_agents/process/keeper_client.py KeeperClient.open:110 `self._servers.start_keeper(order,` */
  :: atomic { is_alive(Supervisor) && stage == IDLE ->
       step(Supervisor, "starts a child"); stage = OPENING }

  /* src/nursery_agents/runners/_contained_process.py ContainedProcess.spawn:88 `self.keeper.spawn(` */
  :: atomic { is_alive(Supervisor) && stage == OPENING && (SANDBOX -> confined : ready || !KEEPER) ->
       step(Supervisor, "orders the spawn"); stage = SPAWNING; spawn_ordered = true }

  /* src/nursery_agents/_supervisor/starting.py start_agent:49 `agent.prompt(prompt)` */
  :: atomic { is_alive(Supervisor) && stage == SPAWNING && spawned ->
       step(Supervisor, "writes the prompt"); stage = RUNNING; prompted = true }

  /* src/nursery_agents/runners/_contained_process.py ContainedProcess.ask_to_exit:118 `await abort()` */
  :: atomic { is_alive(Supervisor) && stage == RUNNING && accepted &&
              (settled || cancelled || exited || lost || (KEEPER && socket_is_closed)) ->
       step(Supervisor, "begins the ladder, and sends abort"); stage = ABORTING }

  /* src/nursery_agents/runners/_contained_process.py ContainedProcess.ask_to_exit:119 `self._close_stdin()` */
  :: atomic { is_alive(Supervisor) && stage == ABORTING ->
       step(Supervisor, "closes Pi's stdin"); stage = CLOSED }

  /* src/nursery_agents/runners/_contained_process.py ContainedProcess.end:136 `await self.keeper.terminate()` */
  :: atomic { is_alive(Supervisor) && (stage == CLOSED ||
              (stage >= OPENING && stage <= RUNNING && !accepted &&
               (cancelled || exited || lost || (KEEPER && socket_is_closed)))) ->
       step(Supervisor, "orders SIGTERM"); stage = TERMINATE }

  /* src/nursery_agents/process/keeper_client.py KeeperClient.close:174 `self._send_nowait(messages.KILL)` */
  :: atomic { is_alive(Supervisor) && stage == TERMINATE ->
       step(Supervisor, "orders SIGKILL"); stage = KILL }

  /* src/nursery_agents/process/keeper_client.py KeeperClient._replace_keeper:262 `.start_keeper(order, self._locks)` */
  :: atomic { is_alive(Supervisor) && stage >= OPENING && needs_replacement ->
       step(Supervisor, "has a replacement keeper take over");
       living = living | set_of(Replacement); phase[Replacement] = TERMINATING; abandoned[Replacement] = true }

  /* src/nursery_agents/process/keeper_client.py KeeperClient.close:179 `await self._closed.wait()` */
  :: atomic { is_alive(Supervisor) && stage == KILL &&
              (KEEPER -> socket_is_closed && !needs_replacement && !is_alive(Replacement)
                       : phase[Supervisor] == DONE) ->
       step(Supervisor, "gives the result"); stage = RESULT }

  /* src/nursery_agents/process/keeper_servers.py _ServerProcess.kill:174 `self._process.kill()` */
  :: atomic { is_alive(Supervisor) && stage == RESULT && is_alive(Server) ->
       step(Supervisor, "kills the keeper server"); die(set_of(Server)) }
  od
}

active proctype server() {
end:
  do
  /* src/nursery_agents/process/keepers/folders.py Folder.make:44 `os.mkdir(self.path, 0o700)` */
  :: atomic { is_alive(Server) && stage >= OPENING && folder == UNMADE ->
       step(Server, "takes the keeper's socket, and makes the folder");
       folder = EMPTY; server_has_socket = true }

  /* src/nursery_agents/process/keepers/folders.py Folder.make:49 `os.write(self.lock, self._name)` */
  :: atomic { is_alive(Server) && folder == EMPTY ->
       step(Server, "locks the folder, and names it as ours");
       folder = NAMED; lock_holders = set_of(Server) }

  /* src/nursery_agents/process/keepers/server.py KeeperServer._fork_keeper:120 `pid = os.fork()` */
  :: atomic { is_alive(Server) && folder >= NAMED && !(born & set_of(Keeper)) ->
       step(Server, "forks the keeper");
       living = living | set_of(Keeper); born = born | set_of(Keeper);
       lock_holders = lock_holders | set_of(Keeper) }

  /* src/nursery_agents/process/keepers/server.py KeeperServer._handle_lost_keeper:221 `self._ending.abandon(` */
  :: atomic { is_alive(Server) && LINUX && (born & ~living & set_of(Keeper)) &&
              phase[Keeper] != DONE && phase[Server] == KEEPING ->
       step(Server, "reaps the killed keeper, and adopts its tree");
       lost = true; phase[Server] = TERMINATING; abandoned[Server] = true }

  /* src/nursery_agents/process/keepers/server.py KeeperServer._handle_lost_keeper:223 `child.folder.release()` */
  :: atomic { is_alive(Server) && !LINUX && (born & ~living & set_of(Keeper)) &&
              phase[Keeper] != DONE && server_has_socket ->
       step(Server, "reaps the killed keeper, and closes the keeper's socket");
       lost = true; server_has_socket = false; lock_holders = 0 }

  /* src/nursery_agents/process/keepers/server.py KeeperServer._clean_up:240 `child.close()` */
  :: atomic { is_alive(Server) && server_has_socket &&
              (phase[Keeper] == DONE || phase[Server] == DONE) ->
       step(Server, "closes the keeper's socket"); server_has_socket = false }

  /* src/nursery_agents/process/keepers/server.py KeeperServer.serve:77 `while self._serving or` */
  :: atomic { is_alive(Server) && sees_supervisor_dead && !server_has_socket ->
       step(Server, "exits"); die(set_of(Server)) }
  od
}

inline start_leader() {
  living = living | set_of(LEADER); born = born | set_of(LEADER);
  has_stdin = set_of(LEADER); has_flag = set_of(LEADER)
}

/* In a configuration with no keeper, the supervisor does the keeper's work on Pi's process group. */
#define ACTING_KEEPER (KEEPER -> Keeper : Supervisor)

active proctype keeper() {
end:
  do
  /* src/nursery_agents/process/keepers/server.py KeeperServer._run_keeper:155 `messages.READY` */
  :: atomic { is_alive(Keeper) && !ready ->
       step(Keeper, "is ready"); ready = true }

  /* src/nursery_agents/process/keepers/sandbox.py Sandbox.__init__:112 `self._bubblewrap = ` */
  :: atomic { SANDBOX && is_alive(Keeper) && ready && phase[Keeper] == KEEPING && !(born & set_of(First)) ->
       step(Keeper, "has bubblewrap start the first process, and gives it the locks");
       living = living | set_of(First); born = born | set_of(First);
       lock_holders = lock_holders | (FIRST_HOLDS_LOCKS -> set_of(First) : 0) }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._handle_news:234 `sandbox.note_first_process(` */
  :: atomic { is_alive(Keeper) && (born & set_of(First)) && !confined ->
       step(Keeper, "notes the first process, and reports the sandbox"); confined = true }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._spawn:163 `self._sandbox.spawn(` */
  :: atomic { SANDBOX && is_alive(Keeper) && spawn_ordered && phase[Keeper] == KEEPING && !spawn_passed_on ->
       step(Keeper, "passes the spawn on to the first process"); spawn_passed_on = true }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._handle_news:246 `messages.SANDBOX_LOST` */
  :: atomic { is_alive(Keeper) && (born & ~living & set_of(First)) && phase[Keeper] == KEEPING ->
       step(Keeper, "reports that the first process is dead, and goes on alone");
       lost = true; phase[Keeper] = TERMINATING; abandoned[Keeper] = true }

  /* src/nursery_agents/process/keepers/spawn.py Spawner._execute:96 `os.execve(` */
  :: atomic { !SANDBOX && is_alive(ACTING_KEEPER) && spawn_ordered && phase[ACTING_KEEPER] == KEEPING &&
              !(born & TREE) ->
       step(ACTING_KEEPER, "starts the leader, with the pipes and the task's flag"); start_leader() }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._report_start:176 `messages.SPAWNED` */
  :: atomic { is_alive(ACTING_KEEPER) && (born & TREE) && !spawned ->
       step(ACTING_KEEPER, "reports the leader's pid"); spawned = true }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._report_exit:193 `messages.EXITED` */
  :: atomic { is_alive(ACTING_KEEPER) && spawned && !is_alive(LEADER) && !exited ->
       step(ACTING_KEEPER, "reaps the leader"); exited = true }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._handle_order:127 `self._tree.survey()` */
  :: atomic { is_alive(Keeper) && !LINUX && stage == ABORTING && !knows_descendant[Keeper] &&
              (members(Keeper) & set_of(Descendant)) ->
       step(Keeper, "notes the descendants"); knows_descendant[Keeper] = true }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._handle_order:129 `case (messages.TERMINATE,)` */
  :: atomic { is_alive(ACTING_KEEPER) && stage >= TERMINATE && phase[ACTING_KEEPER] == KEEPING &&
              (ready || !KEEPER) ->
       step(ACTING_KEEPER, "begins to end the tree"); phase[ACTING_KEEPER] = TERMINATING }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._wait_for_event:116 `self.abandon()` */
  :: atomic { is_alive(Keeper) && ready && sees_supervisor_dead && !abandoned[Keeper] ->
       step(Keeper, "sees that the supervisor is dead, and goes on alone"); abandoned[Keeper] = true;
       phase[Keeper] = (phase[Keeper] == KEEPING -> TERMINATING : phase[Keeper]) }
  od
}

#define sees_keeper_dead (FIRST_WATCHES_KEEPER && !is_alive(Keeper))
#define first_has_children (OWN_PIDS -> living & TREE : living & set_of(LEADER))
/* The orders arrive in turn, so a spawn comes before the end of the orders. */
#define first_is_to_spawn (spawn_passed_on && !(born & TREE))

active proctype first() {
end:
  do
  /* src/nursery_agents/process/keepers/first_process.py FirstProcess._spawn:142 `self._spawner.spawn(` */
  :: atomic { is_alive(First) && first_is_to_spawn ->
       step(First, "starts the leader in the sandbox"); start_leader() }

  /* src/nursery_agents/process/keepers/first_process.py FirstProcess.serve:91 `while self._has_children or not self._is_ending` */
  :: atomic { is_alive(First) && !first_is_to_spawn && !first_has_children && phase[Keeper] != KEEPING ->
       step(First, "exits, as the tree is to end and the sandbox is empty"); die(set_of(First)) }

  /* src/nursery_agents/process/keepers/first_process.py FirstProcess.serve:95 `time.monotonic() < deadline` */
  :: atomic { is_alive(First) && !first_is_to_spawn && sees_keeper_dead ->
       step(First, "exits, as the keeper is dead and the grace is over"); die(set_of(First)) }
  od
}

/* The same code ends the tree in the keeper, the server and the replacement. */
proctype ending(mtype who) {
end:
  do
  /* src/nursery_agents/process/keepers/tree.py Ending.advance:118 `self._send(signal.SIGTERM` */
  :: atomic { is_alive(who) && phase[who] == TERMINATING && (agents(who) & ~sent_sigterm[who]) ->
       step(who, "sends SIGTERM to the members that have not had it");
       got_sigterm = got_sigterm | agents(who); sent_sigterm[who] = sent_sigterm[who] | agents(who);
       knows_descendant[who] = (sent_sigterm[who] & set_of(Descendant)) != 0 }

  /* src/nursery_agents/process/keepers/tree.py Ending.advance:121 `self._is_killing = True` */
  :: atomic { is_alive(who) && phase[who] == TERMINATING && (abandoned[who] || stage >= KILL) &&
              (sent_sigterm[who] || !agents(who)) ->
       step(who, "goes on to SIGKILL"); phase[who] = KILLING; sent_sigterm[who] = 0 }

  /* src/nursery_agents/process/keepers/tree.py Ending.advance:123 `members = self._tree.find()` */
  :: atomic { is_alive(who) && phase[who] == KILLING && !found[who] &&
              (members(who) & ~UNKILLABLE) ->
       step(who, "looks for the members"); found[who] = members(who) }

  /* src/nursery_agents/process/keepers/tree.py Ending.advance:124 `self._send(signal.SIGKILL, members)` */
  :: atomic { is_alive(who) && found[who] ->
       step(who, "sends SIGKILL to the members that it found");
       die(found[who] & ~UNKILLABLE); found[who] = 0;
       phase[who] = (KILL_REPEATS -> KILLING : CLEANING_UP); ended = ended || !KILL_REPEATS }

  /* src/nursery_agents/process/keepers/tree.py Ending.advance:112 `if self._tree.is_empty():` */
  :: atomic { is_alive(who) && (phase[who] == TERMINATING || phase[who] == KILLING) && !found[who] &&
              !members(who) ->
       step(who, "finds the tree empty"); phase[who] = CLEANING_UP; ended = true }

  /* src/nursery_agents/process/keepers/tree.py Ending.advance:130 `[:_MAX_REPORTED_SURVIVORS]` */
  :: atomic { is_alive(who) && phase[who] == KILLING && !found[who] && members(who) &&
              !(members(who) & ~UNKILLABLE) ->
       step(who, "reports what outlasted SIGKILL"); phase[who] = CLEANING_UP; ended = true }

  /* src/nursery_agents/process/keepers/folders.py Folder.remove:70 `_remove_tree(self.tmp)` */
  :: atomic { is_alive(who) && phase[who] == CLEANING_UP ->
       step(who, "removes the folder, and is done"); folder = REMOVED; phase[who] = DONE;
       die(set_of(who) & (set_of(Keeper) | set_of(Replacement))); forget(who) }
  od
}

active proctype sweep() {
end:
  do
  /* src/nursery_agents/process/keepers/folders.py Folder.remove_if_abandoned:87 `self.remove()` */
  :: atomic { SWEEP && folder == NAMED && !(SWEEP_NEEDS_LOCK && (lock_holders & living)) ->
       step(Sweep, "removes the folder"); folder = REMOVED;
       swept_from_its_owner = is_alive(Keeper) || (is_alive(Server) && server_has_socket) ||
                              (SANDBOX && OWN_PIDS && (living & TREE)) }
  od
}

#define stdin_is_closed ((stage >= CLOSED || !is_alive(Supervisor)) && !SUPERVISOR_FORKS)
#define is_asked_to_end(p) ((got_sigterm & set_of(p)) || (p == Pi && stdin_is_closed))

active proctype agent() {
end:
  do
  /* tests/process/stand_in.py main:115 `agent = fork()` */
  :: atomic { is_alive(Wrapper) && !(born & set_of(Pi)) ->
       step(Wrapper, "forks Pi"); living = living | set_of(Pi); born = born | set_of(Pi);
       has_stdin = has_stdin | set_of(Pi); has_flag = has_flag | set_of(Pi) }

  /* tests/process/stand_in.py main:117 `os.waitpid(agent, 0)` */
  :: atomic { is_alive(Wrapper) && (born & ~living & set_of(Pi)) ->
       step(Wrapper, "exits, as Pi has"); die(set_of(Wrapper)) }

  /* src/nursery_agents/pi/invocation.py prepare:141 `"--nursery-agents-task"` */
  :: atomic { is_alive(Pi) && prompted && !accepted ->
       step(Pi, "takes the task"); took_the_task = took_the_task | set_of(Pi) }

  /* tests/process/stand_in.py detach:65 `os.setsid()` */
  :: atomic { is_alive(Pi) && DESCENDANT && !optional_steps_stopped && !(born & set_of(Descendant)) ->
       step(Pi, "starts a descendant, another Pi, in a session of its own");
       living = living | set_of(Descendant); born = born | set_of(Descendant);
       has_stdin = has_stdin | (SHARES_STDIN -> set_of(Descendant) : 0);
       has_flag = has_flag | (TASK_IN_ENVIRONMENT -> set_of(Descendant) : 0) }

  /* tests/pi/test_real_pi.py test_a_pi_that_the_agent_starts_gets_neither_its_task_nor_its_pipes:326 `--print inner` */
  :: atomic { (living & ~took_the_task & (has_flag | (prompted -> has_stdin : 0)) &
               set_of(Descendant)) ->
       step(Descendant, "takes its ancestor's task");
       took_the_task = took_the_task | set_of(Descendant) }

  /* tests/process/stand_in.py act_as_agent:92 `settle()` */
  :: atomic { is_alive(Pi) && accepted && !optional_steps_stopped && !settled ->
       step(Pi, "settles"); settled = true }
  od
}

proctype shutdown(mtype who) {
end:
  do
  /* tests/process/stand_in.py die:34 `os._exit(143)` */
  :: atomic { (living & ~hung & ~UNKILLABLE & set_of(who)) && is_asked_to_end(who) ->
       step(who, "shuts down, and only Pi passes that on"); die(set_of(who));
       got_sigterm = got_sigterm | (who == Pi -> living & set_of(Descendant) : 0) }

  /* tests/fake_pi.py hang:65 `signal.pause()` */
  :: atomic { (living & ~hung & MAY_HANG & set_of(who)) && is_asked_to_end(who) ->
       step(who, "hangs in its shutdown"); hung = hung | set_of(who) }
  od
}

proctype kill(mtype who) {
end:
  do
  /* tests/process/test_matrix.py run_parent:209 `own_process(pids[victim]).send_signal(number)` */
  :: atomic { !optional_steps_stopped && (living & MAY_BE_KILLED & ~UNKILLABLE & set_of(who)) ->
       step(who, "gets SIGKILL from outside"); die(set_of(who)); forget(who);
       run_was_killed = run_was_killed || (who != Server && who != Descendant) }
  od
}

active proctype caller() {
end:
  do
  /* src/nursery_agents/_child/record.py ChildRecord.stop:339 `self.scope.cancel()` */
  :: atomic { !optional_steps_stopped && !cancelled && stage >= OPENING && stage <= RUNNING ->
       step(Caller, "cancels the child, or times it out"); cancelled = true; run_was_killed = true }
  od
}

init {
  atomic {
    run ending(ACTING_KEEPER); run ending(Server); run ending(Replacement);
    run shutdown(Wrapper); run shutdown(Pi); run shutdown(Descendant);
    run kill(Supervisor); run kill(Server); run kill(Keeper); run kill(First);
    run kill(Wrapper); run kill(Pi); run kill(Descendant)
  }
  optional_steps_stopped = true; /* This may happen at any moment. */
  timeout -> at_rest = true /* No step is left. */
}

#define launcher_is_done (stage == RESULT || !is_alive(Supervisor))

/* Once the supervisor has died or has given the result, all that it started ends. */
ltl NoProcessOutlivesLauncher { [] (at_rest && launcher_is_done -> !(living & ~set_of(Supervisor))) }

/* After a cancellation or a kill, Pi ends, and the result comes once the whole tree is dead. */
ltl KillEndsRun {
  [] ((at_rest && run_was_killed -> launcher_is_done && !is_alive(Pi)) &&
      (stage == RESULT -> !(living & TREE)))
}

/* The run's files are removed, and no sweep removes them while an owner or a sandbox lives. */
ltl NoRunLeftBehind { [] ((at_rest && launcher_is_done -> folder != NAMED) && !swept_from_its_owner) }

/* No descendant of Pi gets Pi's task or prompt. */
ltl OnlyPiTakesTheTask { [] !(took_the_task & ~set_of(Pi)) }

/* No order of steps goes on for ever, so every run does come to rest. */
ltl ComesToRest { <> at_rest }
