CREATE TABLE "sluice_offsets" (
	group_id TEXT COLLATE BINARY NOT NULL,
	topic TEXT COLLATE BINARY NOT NULL,
	partition_id INTEGER NOT NULL,
	token BIGINT NOT NULL,
	next_offset BIGINT NOT NULL,
	topic_id BLOB NOT NULL,
	leader_epoch INTEGER NOT NULL,
	metadata TEXT NOT NULL,
	PRIMARY KEY (group_id, topic, partition_id)
) WITHOUT ROWID;
CREATE TABLE "sluice_offsets_version" (id INTEGER PRIMARY KEY, version INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "sluice_offsets_version" VALUES (1, 1);
INSERT INTO "sluice_offsets" VALUES ('billing', 'orders', 2, 7, 1500, x'01000000000000000000000000000002', 3, 'sluice/1?replay=r');
