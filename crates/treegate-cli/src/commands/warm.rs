//! `treegate warm`

use crate::failure::Done;
use crate::render::count;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// How many worker slots; one gate slot is made beside them
    #[arg(value_name = "N", default_value_t = 1)]
    workers: u8,
}

pub fn run(args: Args, session: &Session) -> Done {
    let workspace = session.approved(session.open()?)?;
    if let failed @ Err(_) = workspace.warm(args.workers.into(), &session.step("warm")?) {
        return session.conclude(failed);
    }
    let pool = workspace.status()?.pool;
    session.print(&pool, || format!("{} in the pool\n", count(pool.slots, "slot")))
}
