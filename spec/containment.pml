/*
 * One child from its launch to the sweep, with kills and hung shutdowns in every order.
 * `make verify` checks it for each of configurations.toml, which also explains the parameters.
 * docs/containment.md has what it assumes.
 *
 * Each step is atomic, and cites the line that does it: file, function, line number and text.
 * The steps of the agent and of fate cite the line of the tests that plays them.
 */

mtype = { Supervisor, Warden, Keeper, Heir, Wrapper, Pi, Descendant, Sweep, Fate };
#define ROLES 10

/* A set of processes is a bit mask. */
#define the(p)     (1 << (p))
#define TREE       (the(Wrapper) | the(Pi) | the(Descendant))
#define is_alive(p) ((living & the(p)) != 0)
#define LEADER     (WRAPPER -> Wrapper : Pi)
#define step(who, text) printf("STEP %d %e\n", __LINE__, who)

short living = the(Supervisor) | (KEEPER -> the(Warden) : 0);
short born, got_sigterm, hung;

/* The supervisor's progress. The rungs of the ladder are also its orders to the keeper. */
#define IDLE       0
#define HIRING     1
#define SPAWNING   2
#define RUNNING    3
#define ABORTING   4
#define CLOSED     5
#define TERMINATE  6
#define KILL       7
#define RESULT     8
byte stage = IDLE;
bool spawn_ordered, prompted, cancelled, settled;

/* What has come up the lifeline, which closes when the keeper and the warden have let go of it. */
bool ready, spawned, exited, lost, ended, warden_has_line;
#define line_is_closed \
    (!is_alive(Keeper) && !(is_alive(Warden) && (warden_has_line || folder == UNMADE)))
#define needs_heir (KEEPER && line_is_closed && ready && !ended && phase[Heir] == KEEPING)
#define sees_supervisor_dead (!is_alive(Supervisor) && (!HOST_FORKS || WATCHES_OWNER))

/* How far each of those who can end the tree has come. */
#define KEEPING    0
#define TERMING    1
#define KILLING    2
#define TIDYING    3
#define DONE       4
byte phase[ROLES];
bool alone[ROLES], knows_descendant[ROLES];
short termed[ROLES], found[ROLES];

/* A subreaper finds all. A trace loses a daemon with its parent. A process group never has it. */
#define finds_descendant(who) (KEEPER && \
    ((LINUX && who != Heir) || !CLEARS_ENVIRONMENT || is_alive(Pi) || knows_descendant[who]))
#define members(who) (living & (finds_descendant(who) -> TREE : TREE & ~the(Descendant)))

#define UNMADE     0
#define EMPTY      1
#define NAMED      2
#define REMOVED    3
byte folder = UNMADE;
short lock_holders;
bool swept_from_its_owner;

/* Who has the pipe that the prompt comes down, and the flag that names the task's file. */
short has_stdin, has_flag, took_the_task;
#define accepted (took_the_task & the(Pi))

/* Kills, cancellations and the agent's own moves may stop. Every other step happens if it can. */
bool all_is_calm;
bool run_was_killed, at_rest;

/* What a dead process knew is forgotten, which makes far fewer states. */
#define forget(who) termed[who] = 0; found[who] = 0; alone[who] = 0; knows_descendant[who] = 0
inline die(victims) {
  living = living & ~(victims);
  got_sigterm = got_sigterm & living; hung = hung & living
}

active proctype supervisor() {
end:
  do
  /* src/nursery_agents/process/keeper_client.py KeeperClient.open:81 `self._wardens.hire(order,` */
  :: atomic { is_alive(Supervisor) && stage == IDLE ->
       step(Supervisor, "starts a child"); stage = HIRING }

  /* src/nursery_agents/runners/_pi/rpc_agent.py RpcAgent._spawn:108 `self._keeper.spawn(` */
  :: atomic { is_alive(Supervisor) && stage == HIRING && (ready || !KEEPER) ->
       step(Supervisor, "orders the spawn"); stage = SPAWNING; spawn_ordered = true }

  /* src/nursery_agents/_supervisor/scope_tree.py _run:81 `agent.prompt(child.task.prompt)` */
  :: atomic { is_alive(Supervisor) && stage == SPAWNING && spawned ->
       step(Supervisor, "writes the prompt"); stage = RUNNING; prompted = true }

  /* src/nursery_agents/runners/_ladder.py climb_ladder:61 `await abort()` */
  :: atomic { is_alive(Supervisor) && stage == RUNNING && accepted &&
              (settled || cancelled || exited || lost || (KEEPER && line_is_closed)) ->
       step(Supervisor, "begins the ladder, and sends abort"); stage = ABORTING }

  /* src/nursery_agents/runners/_ladder.py climb_ladder:62 `pipes.close_stdin()` */
  :: atomic { is_alive(Supervisor) && stage == ABORTING ->
       step(Supervisor, "closes Pi's stdin"); stage = CLOSED }

  /* src/nursery_agents/runners/_ladder.py climb_ladder:66 `await keeper.terminate()` */
  :: atomic { is_alive(Supervisor) && (stage == CLOSED ||
              (stage >= HIRING && stage <= RUNNING && !accepted &&
               (cancelled || exited || lost || (KEEPER && line_is_closed)))) ->
       step(Supervisor, "orders SIGTERM"); stage = TERMINATE }

  /* src/nursery_agents/process/keeper_client.py KeeperClient.close:131 `self._order(messages.KILL)` */
  :: atomic { is_alive(Supervisor) && stage == TERMINATE ->
       step(Supervisor, "orders SIGKILL"); stage = KILL }

  /* src/nursery_agents/process/keeper_client.py KeeperClient._have_it_taken_over:203 `.hire(order, self._locks)` */
  :: atomic { is_alive(Supervisor) && stage >= HIRING && needs_heir ->
       step(Supervisor, "has a new keeper, the heir, take over");
       living = living | the(Heir); phase[Heir] = TERMING; alone[Heir] = true }

  /* src/nursery_agents/process/keeper_client.py KeeperClient.close:136 `await self._closed.wait()` */
  :: atomic { is_alive(Supervisor) && stage == KILL &&
              (KEEPER -> line_is_closed && !needs_heir && !is_alive(Heir)
                       : phase[Supervisor] == DONE) ->
       step(Supervisor, "gives the result"); stage = RESULT }

  /* src/nursery_agents/process/keeper_servers.py _ServerProcess.dismiss:141 `self.process.kill()` */
  :: atomic { is_alive(Supervisor) && stage == RESULT && is_alive(Warden) ->
       step(Supervisor, "dismisses the warden"); die(the(Warden)) }
  od
}

active proctype warden() {
end:
  do
  /* src/nursery_agents/process/keepers/folders.py Folder.make:36 `os.mkdir(self.path, 0o700)` */
  :: atomic { is_alive(Warden) && stage >= HIRING && folder == UNMADE ->
       step(Warden, "takes the lifeline, and makes the folder");
       folder = EMPTY; warden_has_line = true }

  /* src/nursery_agents/process/keepers/folders.py Folder.make:41 `os.write(self.lock, self._name)` */
  :: atomic { is_alive(Warden) && folder == EMPTY ->
       step(Warden, "locks the folder, and names it as ours");
       folder = NAMED; lock_holders = the(Warden) }

  /* src/nursery_agents/process/keepers/server.py KeeperServer._fork_keeper:105 `pid = os.fork()` */
  :: atomic { is_alive(Warden) && folder >= NAMED && !(born & the(Keeper)) ->
       step(Warden, "forks the keeper");
       living = living | the(Keeper); born = born | the(Keeper);
       lock_holders = lock_holders | the(Keeper) }

  /* src/nursery_agents/process/keepers/server.py KeeperServer._take_over:181 `self._ending.abandon(` */
  :: atomic { is_alive(Warden) && LINUX && (born & ~living & the(Keeper)) &&
              phase[Keeper] != DONE && phase[Warden] == KEEPING ->
       step(Warden, "reaps the killed keeper, and adopts its tree");
       lost = true; phase[Warden] = TERMING; alone[Warden] = true }

  /* src/nursery_agents/process/keepers/server.py KeeperServer._take_over:183 `ward.folder.release()` */
  :: atomic { is_alive(Warden) && !LINUX && (born & ~living & the(Keeper)) &&
              phase[Keeper] != DONE && warden_has_line ->
       step(Warden, "reaps the killed keeper, and closes the lifeline");
       lost = true; warden_has_line = false; lock_holders = 0 }

  /* src/nursery_agents/process/keepers/server.py KeeperServer._discharge:197 `ward.close()` */
  :: atomic { is_alive(Warden) && warden_has_line &&
              (phase[Keeper] == DONE || phase[Warden] == DONE) ->
       step(Warden, "closes the lifeline"); warden_has_line = false }

  /* src/nursery_agents/process/keepers/server.py KeeperServer.serve:63 `while self._serving or` */
  :: atomic { is_alive(Warden) && sees_supervisor_dead && !warden_has_line ->
       step(Warden, "exits"); die(the(Warden)) }
  od
}

/* With the keeper taken out, the supervisor does its work, on Pi's process group. */
#define KEEPS (KEEPER -> Keeper : Supervisor)

active proctype keeper() {
end:
  do
  /* src/nursery_agents/process/keepers/server.py KeeperServer._be_keeper:131 `messages.READY` */
  :: atomic { is_alive(Keeper) && !ready ->
       step(Keeper, "is ready"); ready = true }

  /* src/nursery_agents/process/keepers/spawn.py Spawner._execute:69 `os.execve(` */
  :: atomic { is_alive(KEEPS) && spawn_ordered && phase[KEEPS] == KEEPING && !(born & TREE) ->
       step(KEEPS, "starts the leader, with the pipes and the task's flag");
       living = living | the(LEADER); born = born | the(LEADER);
       has_stdin = the(LEADER); has_flag = the(LEADER) }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._spawn:113 `messages.SPAWNED` */
  :: atomic { is_alive(KEEPS) && (born & TREE) && !spawned ->
       step(KEEPS, "reports the leader's pid"); spawned = true }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._reap:145 `messages.EXITED` */
  :: atomic { is_alive(KEEPS) && spawned && !is_alive(LEADER) && !exited ->
       step(KEEPS, "reaps the leader"); exited = true }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._obey:90 `self._tree.survey()` */
  :: atomic { is_alive(Keeper) && !LINUX && stage == ABORTING && !knows_descendant[Keeper] &&
              (members(Keeper) & the(Descendant)) ->
       step(Keeper, "notes the descendants"); knows_descendant[Keeper] = true }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._obey:92 `case (messages.TERMINATE,)` */
  :: atomic { is_alive(KEEPS) && stage >= TERMINATE && phase[KEEPS] == KEEPING &&
              (ready || !KEEPER) ->
       step(KEEPS, "begins to end the tree"); phase[KEEPS] = TERMING }

  /* src/nursery_agents/process/keepers/keeper.py Keeper._wait_for_the_end:83 `self.abandon()` */
  :: atomic { is_alive(Keeper) && ready && sees_supervisor_dead && !alone[Keeper] ->
       step(Keeper, "sees that the supervisor is dead, and goes on alone"); alone[Keeper] = true;
       phase[Keeper] = (phase[Keeper] == KEEPING -> TERMING : phase[Keeper]) }
  od
}

/* The same code ends the tree in the keeper, the warden and the heir. */
proctype ending(mtype who) {
end:
  do
  /* src/nursery_agents/process/keepers/tree.py Ending.advance:96 `self._send(signal.SIGTERM` */
  :: atomic { is_alive(who) && phase[who] == TERMING && (members(who) & ~termed[who]) ->
       step(who, "sends SIGTERM to those that have not had it");
       got_sigterm = got_sigterm | members(who); termed[who] = termed[who] | members(who);
       knows_descendant[who] = (termed[who] & the(Descendant)) != 0 }

  /* src/nursery_agents/process/keepers/tree.py Ending.advance:99 `= -math.inf, now +` */
  :: atomic { is_alive(who) && phase[who] == TERMING && (alone[who] || stage >= KILL) &&
              (termed[who] || !members(who)) ->
       step(who, "goes on to SIGKILL"); phase[who] = KILLING; termed[who] = 0 }

  /* src/nursery_agents/process/keepers/tree.py Ending.advance:100 `members := self._tree.find()` */
  :: atomic { is_alive(who) && phase[who] == KILLING && !found[who] &&
              (members(who) & ~UNKILLABLE) ->
       step(who, "looks for the members"); found[who] = members(who) }

  /* src/nursery_agents/process/keepers/tree.py Ending._send:111 `self._tree.signal(process, number)` */
  :: atomic { is_alive(who) && found[who] ->
       step(who, "sends SIGKILL to those that it found");
       die(found[who] & ~UNKILLABLE); found[who] = 0;
       phase[who] = (KILL_REPEATS -> KILLING : TIDYING); ended = ended || !KILL_REPEATS }

  /* src/nursery_agents/process/keepers/tree.py Ending.advance:90 `if self._tree.is_empty():` */
  :: atomic { is_alive(who) && (phase[who] == TERMING || phase[who] == KILLING) && !found[who] &&
              !members(who) ->
       step(who, "finds the tree empty"); phase[who] = TIDYING; ended = true }

  /* src/nursery_agents/process/keepers/tree.py Ending.advance:104 `[:_NAMED_SURVIVORS]` */
  :: atomic { is_alive(who) && phase[who] == KILLING && !found[who] && members(who) &&
              !(members(who) & ~UNKILLABLE) ->
       step(who, "reports what outlasted SIGKILL"); phase[who] = TIDYING; ended = true }

  /* src/nursery_agents/process/keepers/folders.py Folder.remove:58 `_remove_tree(self.tmp)` */
  :: atomic { is_alive(who) && phase[who] == TIDYING ->
       step(who, "removes the folder, and is done"); folder = REMOVED; phase[who] = DONE;
       die(the(who) & (the(Keeper) | the(Heir))); forget(who) }
  od
}

active proctype sweep() {
end:
  do
  /* src/nursery_agents/process/keepers/folders.py Folder.remove_if_abandoned:73 `self.remove()` */
  :: atomic { SWEEP && folder == NAMED && !(SWEEP_NEEDS_LOCK && (lock_holders & living)) ->
       step(Sweep, "removes the folder"); folder = REMOVED;
       swept_from_its_owner = is_alive(Keeper) || (is_alive(Warden) && warden_has_line) }
  od
}

#define stdin_is_closed ((stage >= CLOSED || !is_alive(Supervisor)) && !HOST_FORKS)
#define is_asked_to_end(p) ((got_sigterm & the(p)) || (p == Pi && stdin_is_closed))

active proctype agent() {
end:
  do
  /* tests/process/stand_in.py main:106 `if agent := fork():` */
  :: atomic { is_alive(Wrapper) && !(born & the(Pi)) ->
       step(Wrapper, "forks Pi"); living = living | the(Pi); born = born | the(Pi);
       has_stdin = has_stdin | the(Pi); has_flag = has_flag | the(Pi) }

  /* tests/process/stand_in.py main:107 `os.waitpid(agent, 0)` */
  :: atomic { is_alive(Wrapper) && (born & ~living & the(Pi)) ->
       step(Wrapper, "exits, as Pi has"); die(the(Wrapper)) }

  /* src/nursery_agents/pi/invocation.py prepare:115 `"--nursery-agents-task"` */
  :: atomic { is_alive(Pi) && prompted && !accepted ->
       step(Pi, "takes the task"); took_the_task = took_the_task | the(Pi) }

  /* tests/process/stand_in.py detach:60 `os.setsid()` */
  :: atomic { is_alive(Pi) && DESCENDANT && !all_is_calm && !(born & the(Descendant)) ->
       step(Pi, "starts a descendant, another Pi, in a session of its own");
       living = living | the(Descendant); born = born | the(Descendant);
       has_stdin = has_stdin | (SHARES_STDIN -> the(Descendant) : 0);
       has_flag = has_flag | (TASK_IN_ENVIRONMENT -> the(Descendant) : 0) }

  /* tests/pi/test_real_pi.py test_a_pi_that_the_agent_starts_gets_neither_its_task_nor_its_pipes:266 `--print inner` */
  :: atomic { (living & ~took_the_task & (has_flag | (prompted -> has_stdin : 0)) &
               the(Descendant)) ->
       step(Descendant, "takes its ancestor's task");
       took_the_task = took_the_task | the(Descendant) }

  /* tests/process/stand_in.py be_the_agent:87 `settle()` */
  :: atomic { is_alive(Pi) && accepted && !all_is_calm && !settled ->
       step(Pi, "settles"); settled = true }
  od
}

proctype shutdown(mtype who) {
end:
  do
  /* tests/process/stand_in.py die:31 `os._exit(143)` */
  :: atomic { (living & ~hung & ~UNKILLABLE & the(who)) && is_asked_to_end(who) ->
       step(who, "shuts down, and only Pi passes that on"); die(the(who));
       got_sigterm = got_sigterm | (who == Pi -> living & the(Descendant) : 0) }

  /* tests/fake_pi.py hang:65 `signal.pause()` */
  :: atomic { (living & ~hung & MAY_HANG & the(who)) && is_asked_to_end(who) ->
       step(who, "hangs in its shutdown"); hung = hung | the(who) }
  od
}

proctype kill(mtype who) {
end:
  do
  /* tests/process/test_matrix.py play:96 `os.kill(pids[victim], number)` */
  :: atomic { !all_is_calm && (living & MAY_BE_KILLED & ~UNKILLABLE & the(who)) ->
       step(who, "gets SIGKILL from outside"); die(the(who)); forget(who);
       run_was_killed = run_was_killed || (who != Warden && who != Descendant) }
  od
}

active proctype fate() {
end:
  do
  /* src/nursery_agents/_child/record.py ChildRecord._stop:239 `self.scope.cancel()` */
  :: atomic { !all_is_calm && !cancelled && stage >= HIRING && stage <= RUNNING ->
       step(Fate, "cancels the child, or times it out"); cancelled = true; run_was_killed = true }
  od
}

init {
  atomic {
    run ending(KEEPS); run ending(Warden); run ending(Heir);
    run shutdown(Wrapper); run shutdown(Pi); run shutdown(Descendant);
    run kill(Supervisor); run kill(Warden); run kill(Keeper);
    run kill(Wrapper); run kill(Pi); run kill(Descendant)
  }
  all_is_calm = true; /* At any moment. */
  timeout -> at_rest = true /* No step is left. */
}

#define launcher_is_done (stage == RESULT || !is_alive(Supervisor))

/* Once the supervisor has died or has given the result, all that it started ends. */
ltl NoProcessOutlivesLauncher { [] (at_rest && launcher_is_done -> !(living & ~the(Supervisor))) }

/* After a cancellation or a kill, Pi ends and the result comes: when the whole tree is dead. */
ltl KillEndsRun {
  [] ((at_rest && run_was_killed -> launcher_is_done && !is_alive(Pi)) &&
      (stage == RESULT -> !(living & TREE)))
}

/* The run's files go, and no sweep takes them from an owner that lives. */
ltl NoRunLeftBehind { [] ((at_rest && launcher_is_done -> folder != NAMED) && !swept_from_its_owner) }

ltl OnlyPiTakesTheTask { [] !(took_the_task & ~the(Pi)) }

/* No order of steps goes on for ever, so what holds at rest does come to hold. */
ltl ComesToRest { <> at_rest }
