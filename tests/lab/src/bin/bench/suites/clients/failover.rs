//! Updates that are lost when Redis fails over, under Tenure and under redis-py's `Lock`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tenure_lab::{Lab, PATIENCE, Sidecar};
use tokio::time::{sleep, timeout};

use super::crew::{Count, Crew, Tally};
use super::replicated::Replicated;
use crate::Bench;
use crate::report::{count, time};

const PROCESSES: usize = 4;
/// For each row. All of them fit in the 10 s for which redis-py's key can be stuck, so none is struck twice.
const FAILOVERS: usize = 5;
const LAG: Duration = Duration::from_millis(5);
/// Enough for a count to finish after the failover, unless its key is stuck.
const SETTLING: Duration = Duration::from_secs(1);

/// When the primary is killed.
#[derive(Clone, Copy)]
enum Moment {
    /// At random, while short turns follow each other.
    Random,
    /// Just after a free key was taken, for a turn that outlasts the failover and redis-py's poll of 100 ms.
    Worst,
}

const ROWS: [(&str, Moment, Duration); 4] = [
    ("At random, with no added lag", Moment::Random, Duration::ZERO),
    ("At random, with 5 ms of lag", Moment::Random, LAG),
    ("At the worst moment, with no added lag", Moment::Worst, Duration::ZERO),
    ("At the worst moment, with 5 ms of lag", Moment::Worst, LAG),
];

/// `redis` is that of the sidecar's controller.
pub async fn run(bench: &Bench, lab: &Lab, sidecar: &Sidecar, mut redis: Replicated) -> Result<()> {
    let crew = Crew::of_tenure(lab, sidecar, PROCESSES).await?;
    // Counts are tallied at the end, so that the waits for stuck keys overlap.
    let mut rows = Vec::new();
    for (row, moment, lag) in ROWS {
        let mut peer_redis = Replicated::start().await?;
        let peer_crew = Crew::of_redis_py(lab, &peer_redis.url(), PROCESSES).await?;
        let counts = tokio::try_join!(
            trials(&crew, &mut redis, moment, lag),
            trials(&peer_crew, &mut peer_redis, moment, lag)
        )?;
        rows.push((row, counts, peer_crew, peer_redis));
    }

    let mut lost_updates = 0;
    for (row, (ours, theirs), peer_crew, _peer_redis) in rows {
        let (ours, theirs) = (total(&crew, ours).await?, total(&peer_crew, theirs).await?);
        for (side, tally) in [("Tenure", &ours), ("redis-py", &theirs)] {
            let set = |what, value| {
                bench.report.column("client-failover", format!("{side}: {what}")).set(row, value);
            };
            set("lost updates", format!("{} of {}", count(tally.lost_updates), count(tally.turns)));
            set("longest wait", time(tally.longest_wait));
        }
        lost_updates += ours.lost_updates;
    }
    ensure!(lost_updates == 0, "{lost_updates} updates were lost under Tenure when Redis failed over");
    Ok(())
}

async fn trials(crew: &Crew, redis: &mut Replicated, moment: Moment, lag: Duration) -> Result<Vec<Count>> {
    let mut counts = Vec::new();
    for _ in 0..FAILOVERS {
        let replica = redis.replica(lag).await?;
        let count = counts.push_mut(count_until(crew, moment).await?);
        ensure!(!crew.has_finished(count), "the load ended before the failover");
        redis.fail_over(replica).await?;
        let promoted = Instant::now();
        redis.wait_for_a_client().await?;
        while !crew.has_finished(count) && promoted.elapsed() < SETTLING {
            sleep(Duration::from_millis(10)).await;
        }
    }
    Ok(counts)
}

/// Starts a count, and returns at the moment for the kill.
async fn count_until(crew: &Crew, moment: Moment) -> Result<Count> {
    let ms = Duration::from_millis;
    match moment {
        Moment::Random => {
            let count = crew.count(ms(1000), ms(1)).await?;
            sleep(ms(rand::random_range(100..300))).await;
            Ok(count)
        }
        Moment::Worst => {
            // The window is shorter than the work, so each process takes one turn.
            let count = crew.count(ms(100), ms(150)).await?;
            let first_turn = async {
                while !crew.is_working(&count)? {
                    sleep(ms(1)).await;
                }
                anyhow::Ok(())
            };
            timeout(PATIENCE, first_turn).await.context("no process was seen in its turn")??;
            Ok(count)
        }
    }
}

async fn total(crew: &Crew, counts: Vec<Count>) -> Result<Tally> {
    let mut total = Tally::default();
    for count in counts {
        total.add(&crew.tally(count).await?);
    }
    Ok(total)
}
