//! One file for each command: its arguments, one call to the library, and its output.

mod apply;
mod check;
mod commit;
mod completions;
mod continue_run;
mod diff;
mod do_prompt;
mod doctor;
mod drop_runs;
mod exec;
mod hook;
mod init;
mod list;
mod log;
mod mcp;
mod merge;
mod new;
mod output;
mod path;
mod pipeline;
mod pr;
mod prune;
mod rm;
mod run;
mod shell;
mod shell_init;
mod show;
mod status;
mod stop;
mod subagent;
mod switch;
mod trust;
mod ui;
mod undo;
mod wait;
mod warm;

pub use completions::COMPLETE_VARIABLE;

use crate::failure::Done;
use crate::session::Session;

macro_rules! commands {
    ($($(#[$attribute:meta])* $variant:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($(#[$attribute])* $variant($module::Args),)*
        }

        impl Command {
            pub fn run(self, session: &Session) -> Done {
                match self { $(Self::$variant(args) => $module::run(args, session),)* }
            }
        }
    };
}

commands! {
    /// Give a coding agent a task in a worktree of its own, and land its change if it passes
    Do => do_prompt,
    /// Run a command in a worktree of its own, and land its change if it passes
    Run => run,
    /// Run the gates on the checkout as it is, or inside a worker on its work so far
    Check => check,
    /// Run a graph of steps from a file
    Pipeline => pipeline,
    /// Show the tasks that run, await a decision or are not committed
    Status => status,
    /// Watch, review and steer every run on one screen
    Ui => ui,
    /// List past runs, newest first
    Log => log,
    /// Show what became of a run, and why
    Show => show,
    /// Print a run's or a task's change as a patch, even while it runs
    Diff => diff,
    /// Print the output of a run's worker or of a gate, even while it runs
    Output => output,
    /// Wait until runs have ended, and exit as they did
    Wait => wait,
    /// End runs as Ctrl-C would, and keep their work
    Stop => stop,
    /// Have a worker go on from a run's work, or send a live agent a message
    Continue => continue_run,
    /// Go on from a run's work by hand, in your shell
    Shell => shell,
    /// Run a command on a copy of a run's work, with its ports on your loopback
    Exec => exec,
    /// Gate and land the work of an earlier run, or part of it
    Apply => apply,
    /// Take runs off the list of those that await a decision
    Drop => drop_runs,
    /// Make a commit of each run or task that landed as files
    Commit => commit,
    /// Push a task's change, open a pull request, and have it mended until it is green
    Pr => pr,
    /// Take back what a run or a task landed
    Undo => undo,
    /// Make a worktree for a branch, ready to work in
    New => new,
    /// Print the path of a branch's worktree
    Path => path,
    /// Go to a branch's worktree (needs `shell-init`)
    Switch => switch,
    /// List every worktree and every task's branch with its state
    List => list,
    /// Bring a branch into the current one, through the gates
    Merge => merge,
    /// Remove a branch's worktree, losing nothing
    Rm => rm,
    /// Remove what is merged and clean, and what is stale
    Prune => prune,
    /// Write a treegate.toml for this project
    Init => init,
    /// Approve the settings in treegate.toml that reach outside the sandbox
    Trust => trust,
    /// Check what works on this machine
    Doctor => doctor,
    /// Check out slots now, so that nobody waits for them later
    Warm => warm,
    /// Print a script that completes commands, branches and run ids
    Completions => completions,
    /// Print a shell function with which `new` and `switch` change folder
    ShellInit => shell_init,
    /// Serve MCP on standard input and output, so that an agent can isolate its own work
    Mcp => mcp,
    /// Answer one of Claude Code's worktree hooks
    Hook => hook,
}
