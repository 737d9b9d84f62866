// GroupMQ, for keyed work. Its way to push in bulk is to gather concurrent adds.
"use strict";

const { Queue, Worker } = require("groupmq");
const Redis = require("ioredis");

module.exports = class GroupMQ {
  constructor(url, plan, handler) {
    this.plan = plan;
    this.handler = handler;
    this.redis = new Redis(url, { maxRetriesPerRequest: null });
    this.queue = new Queue({
      redis: this.redis,
      namespace: "bench",
      keepCompleted: plan.count,
      autoBatch: { size: plan.callers > 1 ? plan.callers : 1000, maxWaitMs: 1 },
    });
  }

  connect() {
    return this.redis.ping();
  }

  async close() {
    await this.worker?.close();
    await this.queue.close();
  }

  push(doc) {
    return this.queue.add({ groupId: doc.account, data: doc });
  }

  pushMany(docs) {
    return Promise.all(docs.map((doc) => this.push(doc)));
  }

  consume() {
    this.worker = new Worker({
      queue: this.queue,
      concurrency: this.plan.concurrency,
      handler: (job) => this.handler(job.data),
    });
    this.worker.run();
  }

  async result(job) {
    return (await this.queue.getJob(job.id)).returnvalue;
  }

  async unfinished() {
    const [waiting, active] = await Promise.all([
      this.queue.getWaitingCount(),
      this.queue.getActiveCount(),
    ]);
    return waiting + active;
  }
};
