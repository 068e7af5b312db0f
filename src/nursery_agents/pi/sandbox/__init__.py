"""Running Pi itself in a sandbox. The functions in this package may block.

- `fitting` adds Pi's files to a sandbox. It takes them from `loaded_files`, `agent_folder`,
  `project_folder` and `caches`. `guarded` lists those that a task's commands must
  not reach either.
- `logins` reads the user's logins, `provider_choice` says whose login a child needs, and `login`
  puts that one in the sandbox. `providers` and `clouds` know what each provider reads, and
  `config_values` how Pi writes a key.
- `login.mjs` keeps the login fresh inside. `refresh.mjs` and `warm.mjs` run in a Pi outside, which
  has no agent.
- `checkout_guard` is for the sandbox that only protects the user's checkout.
"""
