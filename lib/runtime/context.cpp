#include "lib/runtime/context.hpp"

#include "lib/engine/shrink.hpp"

namespace meshccl::runtime {
namespace {

// After an abort, the other ranks get this long to acknowledge the frames that tell them of it.
constexpr std::chrono::milliseconds kFlushAfterAbort{200};

}  // namespace

Context::Context(Setup setup)
    : setup_(std::move(setup)),
      trace_(setup_.trace_folder.empty() ? nullptr : new Trace(setup_.trace_folder, setup_.rank)),
      helpers_(setup_.helper_threads, setup_.place_helper),
      engine_(engine_setup(), *setup_.connector),
      handover_(setup_.shares_core),
      driver_(engine_, *setup_.connector, handover_, setup_.shares_core,
              {.on_tick = [this] { device_memory_.look_again(); },
               .on_plan_wanted = [this] { planning_thread_.wake(); },
               .helpers = setup_.helper_threads > 0 ? &helpers_ : nullptr}),
      planning_thread_([this] {
        // The end of each visit wakes this thread again if more requests wait.
        const auto request = with_engine([](auto& engine) { return engine.take_plan_request(); });
        if (request) solve(*request);
      }) {
  Driver::Visit(driver_).await([this] { return engine_.endpoint().is_started(); });
  progress_thread_ = std::thread([this] {
    while (handover_.await_turn()) driver_.serve();
  });
}

engine::EngineSetup Context::engine_setup() {
  engine::EngineSetup setup{setup_.network, setup_.rank, setup_.planning,
                            channel::Timers(setup_.peer_timeout), setup_.log};
  setup.on_runtime_frame = [this](const transport::FrameHeader& header, const std::byte* payload) {
    header.kind == ChannelMail::Frame::kKind ? mail_.deliver(header, payload)
                                             : monitor_.deliver(header, payload);
  };
  if (!trace_) return setup;
  setup.on_done = [this](const engine::Operation& operation) { trace_->end(operation); };
  setup.log.sink = [this](LogLevel level, const std::string& line) {
    trace_->event(line);
    setup_.log(level, line);
  };
  return setup;
}

Context::~Context() {
  monitor_.stop();
  handover_.stop();
  driver_.wake_sleeper();
  progress_thread_.join();
  try {
    Driver::Visit visit(driver_);
    channel::Endpoint& endpoint = engine_.endpoint();
    endpoint.leave();
    if (last_group_aborted_) {
      visit.await([&] { return endpoint.routes().has_left(setup_.rank); },
                  Clock::now() + kFlushAfterAbort);
    } else {
      visit.await([&] { return endpoint.may_stop(); });
    }
  } catch (const std::exception& error) {
    setup_.log(LogLevel::Warn, std::string("leaving without flushing: ") + error.what());
  }
}

void Context::rewire(Topology topology, std::shared_ptr<const Network> network) {
  const Driver::Visit visit(driver_);
  setup_.topology = std::move(topology);
  engine_.endpoint().rewire(std::move(network));
}

engine::Arguments Context::check(const engine::Group& group, const Call& call) {
  const engine::Arguments arguments = engine::check_call(call, group.rank(), group.size());
  device_memory_.refuse(arguments);
  return arguments;
}

void Context::prepare(engine::Operation& operation) {
  device_memory_.refuse(operation.arguments);
  if (trace_) Trace::begin(operation);
}

void Context::run(engine::Group& group, const Call& call) {
  engine::Operation operation(call, group.rank(), group.size());
  prepare(operation);
  std::unique_ptr<engine::PlanRequest> request;
  {
    Driver::Visit visit(driver_);
    group.submit(operation);
    if (engine_.wants_plan() && !operation.done()) {
      request = engine_.take_plan_request();
    } else {
      visit.await(operation);
    }
  }
  if (request) {
    // This thread would only wait for the planning thread, so it saves the trip and plans itself.
    solve(*request);
    Driver::Visit(driver_).await(operation);
  }
  if (operation.error) throw Error(*operation.error);
}

// Planning may be slow, so it happens outside the lock, while another thread serves the links.
void Context::solve(engine::PlanRequest& request) {
  request.solve();
  with_engine([&](engine::Engine& engine) { engine.take_plan(request); });
}

engine::Operation& Context::start(engine::Group& group, const Call& call) {
  auto operation = std::make_unique<engine::Operation>(call, group.rank(), group.size());
  prepare(*operation);
  const Driver::Visit visit(driver_);
  group.submit(*operation);
  handover_.note_asynchronous_call();
  return *operation.release();
}

bool Context::wait(engine::Operation& operation, Clock::time_point deadline) {
  if (!Driver::Visit(driver_).await(operation, deadline)) return false;
  if (operation.error) throw Error(*operation.error);
  return true;
}

engine::Group& Context::shrink(engine::Group& parent) {
  Driver::Visit visit(driver_);
  parent.aborted = false;
  engine::AgreedShrink shrink(engine_, parent);
  // The limit keeps the sum from overflowing.
  const auto limit = std::min<engine::Millis>(parent.timeout, std::chrono::hours(24 * 365));
  visit.await([&] { return parent.aborted || shrink.advance(); },
              limit.count() > 0 ? Clock::now() + limit : kForever);
  if (parent.aborted) throw Error(*parent.error());
  return shrink.result();
}

void Context::release(engine::Operation& operation) noexcept {
  Driver::Visit(driver_).await(operation);
  delete &operation;
}

void Context::destroy(engine::Group& group) noexcept {
  Driver::Visit visit(driver_);
  visit.await([&] { return group.is_idle(); });
  last_group_aborted_ = group.aborted;
  engine_.destroy_group(group);
}

}  // namespace meshccl::runtime
