// BullMQ for Node. Its defaults keep finished jobs with their results.
"use strict";

const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");

const QUEUE = "bench";
const UNFINISHED = ["waiting", "prioritized", "delayed", "waiting-children", "active", "failed"];

module.exports = class BullMQ {
  constructor(url, plan, handler) {
    const connection = { url };
    const withProgress = async (job) => {
      await job.updateProgress(50);
      return handler(job.data);
    };
    this.plan = plan;
    this.queue = new Queue(QUEUE, { connection });
    this.worker = new Worker(QUEUE, plan.progress ? withProgress : (job) => handler(job.data), {
      connection,
      concurrency: plan.concurrency,
      autorun: false,
      ...(plan.rate && { limiter: { max: plan.rate, duration: 1000 } }),
    });
    this.flows = plan.fan_in && new FlowProducer({ connection });
    this.events = plan.shape === "call" && new QueueEvents(QUEUE, { connection });
    this.parts = [this.worker, this.events, this.flows, this.queue].filter(Boolean);
    this.queue.setMaxListeners(0); // each waiting caller adds one
  }

  async connect() {
    await Promise.all(this.parts.map((part) => part.waitUntilReady()));
    if (this.plan.max_running) await this.queue.setGlobalConcurrency(this.plan.max_running);
  }

  async close() {
    for (const part of this.parts) await part.close();
  }

  options(doc) {
    const { delay, ids, priorities } = this.plan;
    const options = {};
    if (delay) options.delay = delay * 1000;
    if (priorities) options.priority = (doc.n % priorities) + 1;
    if (ids) {
      const id = `id-${doc.n % ids}`;
      options.deduplication = { id, ttl: options.delay, extend: true, replace: true };
    }
    return options;
  }

  push(doc) {
    return this.queue.add("handle", doc, this.options(doc));
  }

  async pushMany(docs) {
    const jobs = docs.map((data) => ({ name: "handle", data, opts: this.options(data) }));
    if (!this.flows) return this.queue.addBulk(jobs);
    const children = jobs.map((job) => ({ ...job, queueName: QUEUE }));
    const flow = await this.flows.add({ ...children.pop(), children });
    return [...flow.children, flow].map((node) => node.job);
  }

  consume() {
    this.worker.run();
  }

  async result(job) {
    return (await this.queue.getJob(job.id)).returnvalue;
  }

  async call(doc) {
    return (await this.push(doc)).waitUntilFinished(this.events);
  }

  cancel(job) {
    return this.queue.remove(job.id);
  }

  unfinished() {
    return this.queue.getJobCountByTypes(...UNFINISHED);
  }
};
