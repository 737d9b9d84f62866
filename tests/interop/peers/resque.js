// node-resque: `enqueue` pushes jobs; `work` runs a worker and a scheduler, which print each job.
const { Queue, Scheduler, Worker } = require("node-resque");

const { hostname: host, port } = new URL(process.env.REDIS_URL);
const connection = { host, port: Number(port) };
const jobs = { Import: { perform: async (...args) => console.log(JSON.stringify(args)) } };

const commands = {
  async enqueue() {
    const queue = new Queue({ connection }, jobs);
    await queue.connect();
    await queue.enqueue("python", "Import", ["acme", { path: "å.csv" }]);
    await queue.enqueue("python", "Import", ["acme", { path: "å.csv" }]);
    await queue.enqueueIn(1000, "python", "Import", ["later"]);
    await queue.enqueueIn(1000, "other", "Import", ["not ours"]);
    await queue.end();
  },
  async work() {
    const worker = new Worker({ connection, queues: ["default"], timeout: 50 }, jobs);
    const scheduler = new Scheduler({ connection, timeout: 50 });
    for (const part of [worker, scheduler]) {
      await part.connect();
      part.start();
    }
  },
};

commands[process.argv[2]]();
