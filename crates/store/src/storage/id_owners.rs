//! Ids that count once in a whole queue.

use freshq_engine::model::{IdClaim, IdHash, IdOwner, QueueId};
use freshq_engine::storage::StorageResult;

use crate::database::{Call, Class, Database, column, index_of, sql_time, time};

pub(crate) async fn read(database: &Database, queue: QueueId, ids: &[IdHash]) -> StorageResult<Vec<Option<IdOwner>>> {
    let sql = "select * from freshq.read_id_owners($1, $2)";
    let mut owners = vec![None; ids.len()];
    for row in database.query(Class::Messages, sql, &[&queue.0, &column(ids, |id| &id.0[..])]).await? {
        let partition_name = row.get::<_, &str>("partition_name").into();
        owners[index_of(row.get("ordinal"))] = Some(IdOwner { partition_name, expires_at: time(&row, "expires_at") });
    }
    Ok(owners)
}

/// Wraps the statement of a whole commit, whose parameters are in `call`. The ids are claimed only if that gives a row,
/// and a claim that fails undoes it.
pub(super) fn claiming<'a>(statement: &str, claims: &'a [IdClaim], call: &mut Call<'a>) -> String {
    let arguments = call.later_values(vec![
        Box::new(column(claims, |claim| claim.queue.0)),
        Box::new(column(claims, |claim| &claim.id.0[..])),
        Box::new(column(claims, |claim| &*claim.partition_name)),
        Box::new(column(claims, |claim| claim.window_seconds.min(i32::MAX as u32) as i32)),
        Box::new(column(claims, |claim| claim.replaces.map(sql_time))),
    ]);
    format!("select written.*, freshq.claim_ids({arguments}) from ({statement}) written")
}
